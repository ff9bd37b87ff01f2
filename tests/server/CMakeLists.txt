segreduce_test(server_test SOURCES server_test.cc LINK segreduce_daemon)
