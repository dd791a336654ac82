#!/bin/bash
# Builds a Vite app, serves it with `corelane serve`, and uses it in headless Chromium: a deep link, a
# reload, seeking in a video, and the usual media types. Then zsync repairs a file by several ranges.
# It needs npm, and Debian's chromium, ffmpeg, fonts-dejavu-core and zsync.
cd "$(dirname "$0")/../.." || exit
source tests/common/servers.sh

cargo build --all-features --bins --examples
cp -r tests/conformance/site "$work/app"
mkdir "$work/app/public"
(
    cd "$work/app"
    npm install --silent --no-audit --no-fund vite playwright-core
    cd public
    encode() { ffmpeg -loglevel error -f lavfi -i "$@"; }
    encode testsrc2=duration=60:size=320x180 -preset ultrafast -g 25 -b:v 2M -pix_fmt yuv420p film.mp4
    for type in webm m4v mkv; do encode testsrc2=duration=1:size=64x64 -pix_fmt yuv420p "clip.$type"; done
    for type in m4a mp3 ogg opus flac wav aac; do encode sine=duration=1 "tone.$type"; done
    for type in png jpg gif webp avif bmp ico; do encode testsrc2=size=64x64 -frames:v 1 "picture.$type"; done
    echo '<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64"/>' >picture.svg
    gzip <picture.svg >picture.svgz
    cp /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf font.ttf
    cd ..
    npx vite build --logLevel error
)

start "../corelane serve $work/app/dist --fallback index.html --cache-control assets/*=max-age=31536000,immutable --cache-control *=no-cache"
node "$work/app/visit.mjs" "http://127.0.0.1:$port"

cd "$work"
zsyncmake -u film.mp4 -o app/dist/film.zsync app/dist/film.mp4
cp app/dist/film.mp4 damaged
for block in 10 500 1500; do dd if=/dev/zero of=damaged bs=4096 seek=$block count=2 conv=notrunc status=none; done
zsync -q -i damaged -o repaired "http://127.0.0.1:$port/film.zsync"
cmp repaired app/dist/film.mp4
echo "ok: zsync"
