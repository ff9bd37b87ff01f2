find_package(TBB CONFIG REQUIRED)

segreduce_test(cpu_test SOURCES cpu_test.cc LINK segreduce_cpu TBB::tbb)
