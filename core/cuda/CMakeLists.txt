segreduce_library(cuda SOURCES no_toolkit.cc PUBLIC segreduce_device)
