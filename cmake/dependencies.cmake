# Only the headers of these libraries are used, so nothing of theirs is linked or needed at run time.
function(oarlock_find_headers name header package)
  string(TOUPPER "OARLOCK_${name}_INCLUDE_DIR" variable)
  find_path(${variable} ${header} DOC "The folder that holds ${header}")
  if(NOT ${variable})
    message(FATAL_ERROR "Oarlock needs the header ${header}. Install it (${package} on Debian and Ubuntu), "
                        "or set ${variable} to the folder that holds it.")
  endif()
  add_library(oarlock_${name} INTERFACE IMPORTED)
  target_include_directories(oarlock_${name} INTERFACE ${${variable}})
endfunction()

oarlock_find_headers(highway hwy/highway.h libhwy-dev)
oarlock_find_headers(fmt fmt/core.h libfmt-dev)
oarlock_find_headers(json nlohmann/json.hpp nlohmann-json3-dev)
oarlock_find_headers(xxhash xxhash.h libxxhash-dev)
if(OARLOCK_BUILD_CLI)
  oarlock_find_headers(cli11 CLI/CLI.hpp libcli11-dev)
endif()

find_package(Threads REQUIRED)
