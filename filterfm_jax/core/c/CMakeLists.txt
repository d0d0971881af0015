cmake_minimum_required(VERSION 3.15)
project(filterfm C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(FILTERFM_THIS_MACHINE "Use every instruction of the processor that builds it" OFF)

add_library(filterfm filterfm.c weights.c)
target_include_directories(filterfm PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(filterfm PUBLIC c_std_99)
if(NOT MSVC)
  # Never -ffast-math: NaN means no reading.
  target_compile_options(filterfm PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast
                                          -fopenmp-simd -DFFM_OPENMP_SIMD)
  target_link_libraries(filterfm PUBLIC m)
  if(FILTERFM_THIS_MACHINE)
    target_compile_options(filterfm PRIVATE -march=native)
  endif()
endif()

add_executable(example example.c)
target_link_libraries(example filterfm)
