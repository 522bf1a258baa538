chorus_test(models_test
  SOURCES decoder_test.cc families_test.cc quantized_test.cc quantizer_test.cc safetensors_test.cc
  LIBRARIES chorus_models chorus_check)
chorus_test(convert_test SOURCES convert_test.cc LIBRARIES chorus_convert)
