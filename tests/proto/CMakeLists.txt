segreduce_test(proto_test SOURCES proto_test.cc LINK segreduce_proto)
