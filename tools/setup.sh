# Installs the groups of packages that tools/packages lists. Sourced by ./dev, which sets $root.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/oarlock
python=$cache/venv/bin/python
peers=$cache/peers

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
