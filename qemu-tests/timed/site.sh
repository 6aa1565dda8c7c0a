printf '#!/bin/sh\n' > script
head -c $((100000 * SIZE)) /dev/urandom > input
mkdir tree small
head -c $((10 * SIZE))M /dev/urandom | split -b 100K - tree/
head -c $((300 * SIZE))K /dev/urandom > small/file

# One request's worth of chunks, from the store while it has no others.
nightgrid image add small small
nightgrid image list --json | python3 -c '
import json, os, pathlib, struct, sys
digest = json.load(sys.stdin)[0]["digest"]
json.dump({"manifests": [list(bytes.fromhex(digest))], "source": "the benchmark"}, open("commit.json", "w"))
with open("chunks.cbor", "wb") as out:
    for chunk in pathlib.Path(os.environ["NIGHTGRID_STATE"], "private/images/chunks").glob("*/*"):
        out.write(struct.pack(">BI", 0x5a, chunk.stat().st_size) + chunk.read_bytes())'
nightgrid image remove small
for ((n = 0; n < 5 * SIZE; n++)); do
	echo $n > small/file
	nightgrid image add image$n small
	nightgrid token add laptop$n
done
mkdir -p small/usr/sbin small/usr/lib/systemd
for version in 1 2; do
	echo $version | tee small/usr/sbin/lightdm > small/usr/lib/systemd/systemd
	nightgrid image add --desktop school small
done

python3 -c '
import datetime, random, sys
size = int(sys.argv[1])
with open("lessons.csv", "w") as out:
    print("date,start,end,room", file=out)
    for n in range(1000 * size):
        day, lesson, room = n // 5 % 200, n % 5, n // 1000
        print(f"{datetime.date.today() + datetime.timedelta(day)},{8 + lesson}:00,{8 + lesson}:45,lab-{room + 1}", file=out)
random.seed(1)
with open("log.swf", "w") as out:
    print("; MaxProcs: 128", file=out)
    for n in range(3000 * size):
        run, cpus = random.randint(1, 7200), 2 ** random.randint(0, 5)
        print(n + 1, n * 400, 0, run, cpus, -1, -1, cpus, 2 * run, -1, 1, n % 20, file=out)' $SIZE

nightgrid node approve 02:02:00:00:00:01 --name sleeper --room empty
# A job with about a megabyte of output at the usual size, one that runs, and one at the end of the queue.
echo "TALKATIVE=$(talk)" > names
echo "RUNNING=$(started)" >> names
echo "WAITING=$(nightgrid submit --room lab-1 --time 2h true)" >> names
echo "TEACHER=$(nightgrid dashboard --teacher lab-1 | sed -n '1s/.*token=//p')" >> names
