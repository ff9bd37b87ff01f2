segreduce_test(files_test SOURCES npy_test.cc safetensors_test.cc LINK segreduce_files)
