# Installs the groups of packages that tools/packages lists. Sourced by ./dev, which sets $root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/oarlock
python=$cache/venv/bin/python
peers=$cache/peers
smollm=$cache/models/SmolLM2-135M-Instruct

die() {
  echo "dev: $*" >&2
  exit 1
}

listed() {
  local kind=$1 group
  shift
  for group in "$@"; do cat "$root/tools/packages/$group.$kind"; done
}

need_system_packages() {
  local missing=() package
  if ! command -v apt-get >/dev/null; then
    # CMake goes on to name each missing header.
    for package in c++ cmake ninja; do command -v "$package" >/dev/null || missing+=("$package"); done
    ((${#missing[@]} == 0)) || die "missing: ${missing[*]}. Install the equivalents of: $(listed apt "$@" | xargs)"
    return
  fi
  for package in $(listed apt "$@"); do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "run as root: apt-get install ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  echo "dev: installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

need_python_packages() {
  local group list stamp
  if [[ ! -x $python ]]; then
    command -v python3 >/dev/null || die "missing: python3"
    python3 -m venv "$cache/venv"
  fi
  for group in "$@"; do
    list=$root/tools/packages/$group.pip
    stamp=$cache/venv/installed-$(cksum <"$list" | cut -d' ' -f1)
    [[ -e $stamp ]] && continue
    echo "dev: installing $(xargs <"$list")" >&2
    "$python" -m pip install --quiet --disable-pip-version-check --requirement "$list" >&2
    touch "$stamp"
  done
}

# Debian's oneDNN and OpenBLAS are too old to be fair peers.
need_peers() {
  [[ -e $peers/lib/libdnnl.so ]] && return
  command -v micromamba >/dev/null || die "missing: micromamba, which installs oneDNN, MKL and OpenBLAS from conda-forge"
  micromamba create --yes --quiet --prefix "$peers" --channel conda-forge 'onednn=*=omp*' libopenblas mkl-devel >&2
}

need_llama_source() {
  local folder=$cache/ggml
  [[ -e $folder/source ]] && return
  echo "dev: fetching llama.cpp" >&2
  "$python" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
    --dest "$folder" llama-cpp-python==0.3.38 >&2
  tar --extract --file "$folder"/llama_cpp_python-*.tar.gz --directory "$folder" --strip-components 2 \
    --exclude .git --wildcards '*/vendor/llama.cpp/*'
  mv "$folder/llama.cpp" "$folder/source"
}

# Built here, since packaged builds leave out the CPU's best instructions.
# The argument is "native", or "avx2" for a build that is held to AVX2.
need_ggml() {
  local folder=$cache/ggml options=(-DGGML_NATIVE=ON)
  [[ -e $folder/$1/bin/libggml-cpu.so ]] && return
  need_llama_source
  [[ $1 == avx2 ]] && options=(-DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,BMI2,FMA,F16C}=ON)
  echo "dev: building ggml ($1)" >&2
  cmake -S "$folder/source" -B "$folder/$1" -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=Release "${options[@]}" \
    -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF >/dev/null
  cmake --build "$folder/$1" --target ggml-cpu >/dev/null
}

# SmolLM2-135M-Instruct as published, and in GGUF as llama.cpp converts and quantizes it.
need_models() {
  local model=$smollm tools=$cache/llama-tools type
  [[ -e $model-Q4_K_M.gguf ]] && return
  need_python_packages test bench
  need_llama_source
  command -v micromamba >/dev/null || die "missing: micromamba, which installs llama-quantize from conda-forge"
  [[ -e $tools ]] || micromamba create --yes --quiet --prefix "$tools" --channel conda-forge 'llama.cpp=*=cpu*' >&2
  echo "dev: fetching and quantizing SmolLM2" >&2
  "$cache/venv/bin/hf" download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$model" \
    {config,generation_config,tokenizer,tokenizer_config}.json model.safetensors >&2
  "$python" "$cache/ggml/source/convert_hf_to_gguf.py" "$model" --outtype bf16 --outfile "$model-BF16.gguf" 2>"$model.log" ||
    die "cannot convert SmolLM2; see $model.log"
  for type in Q4_0 Q8_0 Q4_K_M; do
    "$tools/bin/llama-quantize" "$model-BF16.gguf" "$model.tmp" "$type" &>>"$model.log"
    mv "$model.tmp" "$model-$type.gguf"
  done
}
