segreduce_test(reduce_test SOURCES reduce_test.cc LINK segreduce_device)
