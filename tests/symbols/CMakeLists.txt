if(BUILD_SHARED_LIBS AND OARLOCK_BUILD_DROPIN AND NOT CMAKE_CROSSCOMPILING)
  oarlock_pytest(symbols test_symbols.py)
endif()
