foreach(name kernels engine common)
  add_executable(test_${name} tests/test_${name}.cc ${objects})
  target_link_libraries(test_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

# Without a sanitizer to watch it, it would show little.
if(FG_SANITIZE MATCHES address)
  add_executable(fuzz tests/fuzz/main.cc ${objects})
  target_link_libraries(fuzz PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  add_test(NAME fuzz COMMAND fuzz 30000)
endif()
