# Finds the servers that the tests and benchmarks start, and unpacks missing ones from the system's
# apt repositories. That needs no root, starts no service, and changes nothing outside one folder.

# Not under target/: as root, PostgreSQL runs as `nobody`, who may not be able to read the checkout.
tools="${IDEMPOTENT_TOOLS:-/var/tmp/idempotent-tools-$(id -u)}"
missing=()
mkdir -p "$tools"
[ -O "$tools" ] || { echo "$tools belongs to another user; set IDEMPOTENT_TOOLS" >&2; exit 1; }

find_tools() {
    local folder
    for folder in /usr/lib/postgresql/*/bin "$tools"/usr/bin "$tools"/usr/lib/{postgresql/*/bin,chromium}; do
        if [ -d "$folder" ]; then PATH="$folder:$PATH"; fi
    done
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
    mkdir -p "$tools"/apt/{lists,archives}/partial
    local package apt=(apt-get -qq -o Debug::NoLocking=1 -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt")
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --reinstall --no-install-recommends "${missing[@]}"
    for package in "$tools"/apt/archives/*.deb; do dpkg-deb -x "$package" "$tools"; done
    rm -r "$tools/apt"
    find_tools
}

find_tools
