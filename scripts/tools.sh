# Finds the servers that the tests and benchmarks start, and unpacks missing ones from the system's
# apt repositories. That needs no root, starts no service, and changes nothing outside one folder.

# Not under target/: as root, PostgreSQL runs as `nobody`, who may not be able to read the checkout.
tools="${IDEMPOTENT_TOOLS:-/var/tmp/idempotent-tools-$(id -u)}"
missing=()
mkdir -p "$tools"
[ -O "$tools" ] || { echo "$tools belongs to another user; set IDEMPOTENT_TOOLS" >&2; exit 1; }

find_tools() {
    local folder
    for folder in /usr/lib/postgresql/*/bin "$tools"/usr/{bin,sbin} "$tools"/usr/lib/{postgresql/*/bin,chromium}; do
        if [ -d "$folder" ]; then PATH="$folder:$PATH"; fi
    done
    PATH="$PATH:/usr/sbin"
    for folder in "$tools"/{,usr/}lib/*-linux-gnu{,/pulseaudio}; do
        if [ -d "$folder" ]; then export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; fi
    done
    # Chromium stops if it finds no font.
    if [ -d "$tools/usr/share/fonts" ]; then export XDG_DATA_HOME="$tools/usr/share"; fi
    if [ -d "$tools/etc/fonts" ] && [ ! -d /etc/fonts ]; then export FONTCONFIG_PATH="$tools/etc/fonts"; fi
}

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || missing+=("$2")
}

install_missing() {
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install these with your package manager, and run this again: ${missing[*]}" >&2
        exit 1
    fi
    echo "Unpacking into $tools: ${missing[*]}" >&2
    unpack "$tools" "${missing[*]}"
    find_tools
}

# unpack FOLDER PACKAGES [APT_OPTION..]
unpack() {
    local folder=$1 packages package
    read -ra packages <<<"$2"
    local apt=(apt-get -qq -o Debug::NoLocking=1 -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt" "${@:3}")
    mkdir -p "$folder"/apt/{lists,archives}/partial
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --reinstall --no-install-recommends "${packages[@]}"
    for package in "$folder"/apt/archives/*.deb; do dpkg-deb -x "$package" "$folder"; done
    rm -r "$folder/apt"
}

# provide_recent NAME PACKAGE PROGRAM:VERSION..
# Provides the command NAME, as the first PROGRAM that has at least its VERSION. If there is none, it
# is the program of Debian 13's PACKAGE.
provide_recent() {
    local name=$1 package=$2 candidate program version
    command -v "$name" >/dev/null && return 0
    mkdir -p "$tools/usr/bin"
    PATH="$tools/usr/bin:$PATH"
    for candidate in "${@:3}"; do
        program=$(command -v "${candidate%:*}") || continue
        version=$("$program" --version | grep -Eo '[0-9]+(\.[0-9]+)+' | sed -n 1p)
        if printf '%s\n' "${candidate#*:}" "$version" | sort --check=quiet --version-sort; then
            ln -sf "$program" "$tools/usr/bin/$name"
            return 0
        fi
    done
    if ! grep -qsx ID=debian /etc/os-release; then
        echo "Put one of these, or a later version, on PATH as $name, and run this again: ${*:3}" >&2
        exit 1
    fi
    unpack_from_debian_13 "$package" "$tools/usr/bin/$name"
}

# unpack_from_debian_13 PACKAGE COMMAND
# Takes the package from the system's mirror. COMMAND runs its program with its own C library.
unpack_from_debian_13() {
    local package=$1 root="$tools/trixie-$1" mirror libraries
    echo "Unpacking into $root: $package" >&2
    mirror=$(source /etc/os-release &&
        apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" | sed -n 1p)
    mkdir -p "$root"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$root/sources.list"
    : >"$root/status"
    unpack "$root" "$package" -o "Dir::Etc::SourceList=$root/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::status=$root/status" -o APT::Default-Release=trixie
    libraries=$(echo "$root"/usr/lib/*-linux-gnu)
    printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' \
        "$libraries"/ld-linux-*.so.* "$libraries" "$root"/usr/*bin/"$package" >"$2"
    chmod +x "$2"
}

find_tools
