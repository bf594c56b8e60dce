# Runs the C and C++ tests on other CPUs, compilers and sanitizers. Sourced by ./dev.

# A short run builds only these programs, which hold the kernels to their stored bits, and leaves out the last machines.
short_tests=(attention bits convolution experts formats narrow quantized weights)
short_machines=(haswell aarch64)
all_machines=("${short_machines[@]}" nehalem thread address highway)

# Unpacks Debian's arm64 builds of what the tests link and load, leaving the system's packages alone.
need_aarch64_libraries() {
  local prefix=$1 folder
  [[ -e $prefix/usr ]] && return
  folder=$(mktemp -d)
  mkdir -p "$folder/lists/partial" "$prefix"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder")
  "${apt[@]}" update >&2
  # shellcheck disable=SC2046
  (cd "$folder" && "${apt[@]}" download $(listed apt aarch64) >&2)
  printf '%s\n' "$folder"/*.deb | xargs -I{} dpkg --extract {} "$folder"
  mv "$folder/lib" "$folder/usr" "$prefix"
  rm -r "$folder"
}

need_recent_highway() {
  [[ -e $1/include/hwy/highway.h ]] && return
  command -v micromamba >/dev/null || die "missing: micromamba, which installs Highway 1.4 from conda-forge"
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge --no-deps 'libhwy=1.4' >&2
}

# Configures a machine's build folder, and exports what its tests need.
prepare_machine() {
  local machine=$1 highway=$cache/highway aarch64=$cache/aarch64
  local clang=(-DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
  local options=(-DOARLOCK_BUILD_CLI=OFF -DOARLOCK_BUILD_CUDA=OFF -DOARLOCK_BUILD_PYTHON=OFF -DOARLOCK_LLAMA_CPP=)
  # Emulators and sanitizers hold locks of their own across a fork.
  [[ $machine == highway ]] || export OARLOCK_TEST_NO_FORKS_AMONG_THREADS=1
  case $machine in
    haswell | nehalem)
      export OARLOCK_TEST_EMULATOR="qemu-x86_64 -cpu ${machine^},check=off"
      unset OPENBLAS_CORETYPE
      # Nehalem runs the portable kernels, which are slow to emulate.
      [[ $machine == nehalem ]] || export GTEST_FILTER='-*portable'
      configure_tests
      return
      ;;
    aarch64)
      need_aarch64_libraries "$aarch64"
      options+=(--toolchain "$root/cmake/aarch64.cmake" -DCMAKE_PREFIX_PATH="$aarch64/usr")
      export QEMU_LD_PREFIX=$aarch64 QEMU_SET_ENV=LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu/openblas-pthread
      ;;
    address)
      # In unrolled kernels, the undefined-behaviour checks on each pointer would triple the time to build.
      options+=("${clang[@]}" "-DOARLOCK_KERNEL_OPTIONS=-fno-sanitize=pointer-overflow,null,alignment,object-size"
        -DCMAKE_EXE_LINKER_FLAGS="-fsanitize-link-c++-runtime -lstdc++"
        -DCMAKE_{C,CXX}_FLAGS="-gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all")
      export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
      ;;
    thread)
      need_recent_highway "$highway"
      # Two test programs replace operator new, and as a C++ driver clang insists on linking the sanitizer's own.
      options+=("${clang[@]}" -DOARLOCK_HIGHWAY_INCLUDE_DIR="$highway/include"
        -DCMAKE_EXE_LINKER_FLAGS="--driver-mode=gcc -Wl,--no-as-needed -lstdc++ -lm"
        -DCMAKE_{C,CXX}_FLAGS=-fsanitize=thread)
      # OpenBLAS's threads meet in ways that the sanitizer cannot see, so LAPACK gets the reference BLAS too.
      export OARLOCK_LAPACK=reference OPENBLAS_NUM_THREADS=1
      # libomp is not instrumented either, and asks for the last of these options.
      export TSAN_OPTIONS=allocator_may_return_null=1:die_after_fork=0:ignore_noninstrumented_modules=1
      export LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu/blas
      ;;
    highway)
      need_recent_highway "$highway"
      options+=(-DOARLOCK_HIGHWAY_INCLUDE_DIR="$highway/include")
      ;;
    *) die "there is no machine '$machine': choose among ${all_machines[*]}" ;;
  esac
  build=$root/build/$machine
  configure_tests "${options[@]}"
}

# usage: test_on_machines [--full] [MACHINE...]
test_on_machines() {
  local machines=("${short_machines[@]}") machine
  local targets=("${short_tests[@]/#/test_}")
  local selection=(--tests-regex "^($(tr ' ' '|' <<<"${short_tests[*]}"))\$")
  if [[ ${1:-} == --full ]]; then
    shift
    machines=("${all_machines[@]}")
    targets=(all)
    # llama.cpp is built for this CPU alone.
    selection=(--label-exclude 'full|python' --exclude-regex '^ggml$')
  fi
  (($# == 0)) || machines=("$@")
  [[ $(uname -m) == x86_64 ]] || die "the other machines are built and emulated from x86-64"
  need_system_packages machines
  for machine in "${machines[@]}"; do
    echo "dev: testing on $machine" >&2
    (
      prepare_machine "$machine"
      compile --target "${targets[@]}"
      run_tests "${selection[@]}"
    )
  done
}
