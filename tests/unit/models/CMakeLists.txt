chorus_test(models_test SOURCES decoder_test.cc safetensors_test.cc LIBRARIES chorus_models)
