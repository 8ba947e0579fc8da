# Run as root on a host by `windlass install`, with the agent's path and the CA certificate as arguments.
# It names the architecture, then reads a sha256 and that binary from stdin, and ends by naming the agent's key.
# shellcheck shell=sh
set -eu
printf '\nwindlass-arch: %s\n' "$(uname -m)"
read -r sha256
mkdir -p "${1%/*}"
partial=$(mktemp "$1.XXXXXX")
trap 'rm -f "$partial"' EXIT
trap 'exit 1' HUP INT PIPE TERM
cat >"$partial"
if [ "$(sha256sum <"$partial")" != "$sha256  -" ]; then
  echo "the agent did not arrive whole" >&2
  exit 1
fi
chmod 755 "$partial"
sync "$partial"
mv -f "$partial" "$1"
sync "${1%/*}"
said=$("$1" install --ca="$2")
printf 'windlass-key: %s\n' "$(printf '%s\n' "$said" | tail -n 1)"
