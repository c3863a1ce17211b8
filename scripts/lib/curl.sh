# shellcheck shell=bash
# A libcurl that can be linked statically. The distribution's own cannot: it needs Kerberos, LDAP
# and glibc's resolver. This one is the same source with the same security patches, cut down to
# HTTP and HTTPS, and resolving names with c-ares.

CURL_OPTIONS=(
    --disable-shared --with-openssl --with-zlib --enable-ares
    --disable-{threaded-resolver,dependency-tracking,manual,ntlm,netrc}
    --disable-{ldap,ldaps,ftp,file,rtsp,dict,telnet,tftp,pop3,imap,smb,smtp,gopher,mqtt}
    --without-{ca-bundle,ca-path} # where certificates are is learnt on the machine that runs
    --without-{libpsl,libidn2,librtmp,nghttp2,brotli,zstd,libssh2,gssapi,libgsasl}
    "CFLAGS=-Os -fPIE -ffunction-sections -fdata-sections -fstack-protector-strong"
)

# Writes source entries for the distribution's own archives into FOLDER.
write_source_entries() {
    local file
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu,official}*; do
        [[ -r $file ]] || continue
        case $file in
        *.list) sed -n 's/^deb /deb-src /p' "$file" >"$1/${file##*/}" ;;
        *.sources) sed 's/^Types:.*/Types: deb-src/' "$file" >"$1/${file##*/}" ;;
        esac
    done
}

# Unpacks the source into ./curl. apt checks its signature, and works on private lists, so this
# needs no root and leaves the system's sources alone.
fetch_curl() {
    mkdir -p sources lists/partial cache && write_source_entries sources || return
    local apt=(
        apt-get -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/sources"
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache"
    )
    "${apt[@]}" update
    "${apt[@]}" source --download-only curl && dpkg-source --skip-patches -x curl_*.dsc curl
}

# Applies the distribution's patches, less those that turn the build over to GnuTLS or NSS.
patch_curl() {
    local name
    while read -r name _; do
        case $name in
        '' | '#'* | 90_gnutls.patch | 99_nss.patch | ZZZ*) ;;
        *) patch -p1 <"debian/patches/$name" || return ;;
        esac
    done <debian/patches/series
}

# Where c-ares is built with CMake, its archive has a name that -lcares does not find.
link_cares() {
    local archive
    archive=$(pkg-config --variable=libdir libcares)/libcares_static.a
    [[ ! -e $archive ]] || ln -s "$archive" "$1/lib/libcares.a"
}

build_curl() (
    local prefix=$1 scratch
    scratch=$(mktemp -d) && cd "$scratch" || return
    trap 'rm -rf "$scratch"' EXIT
    fetch_curl && cd curl && patch_curl &&
        autoreconf -fi &&
        ./configure --prefix="$prefix" "${CURL_OPTIONS[@]}" &&
        make -j "$(nproc)" -C lib install &&
        make -C include install &&
        make install-pkgconfigDATA &&
        link_cares "$prefix"
)

announce_and_build_curl() {
    say "Building a small libcurl, once; this takes about a minute..."
    quietly build_curl "$1"
}

# Prints the prefix of the static libcurl, which is built anew when its source or recipe changes.
static_curl() {
    have apt-get || return
    local prefix
    prefix=$CACHE/curl-$({
        apt-cache show --no-all-versions curl | grep '^Version:'
        pkg-config --modversion openssl libcares
        cat scripts/lib/curl.sh
    } 2>/dev/null | digest)
    cached "$prefix" announce_and_build_curl "$prefix" && echo "$prefix"
}
