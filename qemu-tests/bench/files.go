package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/quantity"
)

// pythonSetUp makes a Python that needs nothing outside its directory, and a
// copy for each cold start in each place.
const pythonSetUp = `
version=$(basename "$(readlink -f /usr/bin/python3)")
mkdir -p python/bin python/lib/python3/dist-packages python/libs
cp /usr/bin/$version python/bin/python3
cp -aL /usr/lib/$version python/lib 2>/dev/null || true
cp -a /usr/lib/python3/dist-packages/numpy /usr/lib/python3/dist-packages/scipy python/lib/python3/dist-packages
find python -name '*.so' -o -name python3 -type f | xargs ldd | grep -o '=> /[^ ]*' | cut -c4- | sort -u | xargs cp -t python/libs
cp "$(ldd /bin/sh | grep -o '/[^ ]*ld-[^ ]*')" python/ld.so
for place in software work nfs; do mkdir -p $place; for copy in 0 1 2; do cp -a python $place/$copy; done; done
chmod 777 nfs work
sync
`

// timedLine prints the nanoseconds that a shell's line takes.
const timedLine = `s=$(date +%%s%%N); %s >&2; echo $(($(date +%%s%%N) - s))`

// importFrom names the processor, since OpenBLAS takes QEMU's for an Opteron.
func importFrom(dir string) string {
	return fmt.Sprintf(timedLine, fmt.Sprintf(`OPENBLAS_CORETYPE=Nehalem PYTHONHOME=%s %[1]s/ld.so --library-path %[1]s/libs %[1]s/bin/python3 -B -s -c 'import numpy, scipy.linalg'`, dir))
}

// filesNode times jobs on the one node of a room.
type filesNode struct {
	*lab.Classroom
	rounds int
}

func (n filesNode) milliseconds(script string) float64 {
	return get(strconv.ParseFloat(nightgrid(n.Classroom, "run", "--mount", n.Path("nfs"), "--mount", n.Path("python"), "sh", "-ec", script), 64)) / 1e6
}

// imports runs each copy in two jobs, so that warm is what a node's next job finds.
func (n filesNode) imports(place string) (cold, warm float64) {
	var colds, warms []float64
	for copied := range n.rounds {
		script := importFrom(n.Path(place + "/" + strconv.Itoa(copied)))
		colds, warms = append(colds, n.milliseconds(script)), append(warms, n.milliseconds(script))
	}
	return median(colds), median(warms)
}

func (n filesNode) localImport() float64 {
	script := importFrom("/tmp/python")
	return n.milliseconds(fmt.Sprintf("cp -a %s /tmp/python; for n in $(seq 0 %d); do %s; done | sort -n | head -1", n.Path("python"), n.rounds, script))
}

// streams gives megabytes a second. A write ends when it is on the head's disk.
func (n filesNode) streams(place string, megabytes int) (read, write float64) {
	rate := func(line string) float64 {
		return float64(megabytes) * 1000 / n.milliseconds(fmt.Sprintf(timedLine, line))
	}
	file := n.Path(place + "/stream")
	defer func() { must(os.Remove(file + ".out")) }()
	read = medianOf(n.rounds, func() float64 {
		writeRandom(file, int64(megabytes)*1e6)
		defer func() { must(os.Remove(file)) }()
		return rate("dd status=none bs=1M of=/dev/null if=" + file)
	})
	return read, medianOf(3, func() float64 {
		return rate(fmt.Sprintf("dd status=none bs=1MB count=%d conv=fsync if=/dev/zero of=%s.out", megabytes, file))
	})
}

func (b bench) filesRoom() (filesNode, string, func()) {
	room, done := b.room()
	output(room, &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-ec", pythonSetUp}, Dir: room.Dir})
	return filesNode{room, 3}, fmt.Sprintf("[files]\nsoftware = [%q]\n", room.Path("software")), done
}

func (b bench) files() {
	node, config, done := b.filesRoom()
	defer done()
	must(b.gigabitRoom(node.Classroom, config, 1, "2G")[0].Throttle(lab.Switch, linkSpeed))
	read, write := node.streams("work", 400)
	heading("A job's files, on a node that is a process", "The link")
	ratio("Reading a stream", "MB/s", read, linkSpeed/1e6, "0.8 x")
	ratio("Writing a stream", "MB/s", write, linkSpeed/1e6, "0.8 x")
	cold, warm := node.imports("software")
	ownCold, ownWarm := node.imports("work")
	local := node.localImport()
	heading("Importing NumPy and SciPy there", "From RAM")
	ratio("Installed on the head, cold", "ms", cold, local, "")
	ratio("Installed on the head, warm", "ms", warm, local, "1.2 x")
	ratio("In the user's directory, cold", "ms", ownCold, local, "")
	ratio("In the user's directory, warm", "ms", ownWarm, local, "1.2 x")
}

// nfs needs a guest, since not every kernel that runs the benchmark has an NFS client.
func (b bench) nfs() {
	node, config, done := b.filesRoom()
	defer done()
	defer get(node.ServeNFS(b.ctx, node.Path("nfs"))).Kill()
	config += fmt.Sprintf("[[nfs]]\npath = %q\nsource = %q\n", node.Path("nfs"), lab.NFSSource)
	must(node.Throttle(lab.Switch, linkSpeed), node.StartHead(b.ctx, config+lab.Alone, lab.OwnNetwork("--enrol", "1h")...))
	pc := get(node.AddPC(lab.Model{Firmware: lab.UEFI, Memory: 2 * quantity.GiB}))
	must(pc.PowerOn())
	get(node.AwaitNode(b.ctx, pc.MAC.String(), api.Ready))
	node.rounds = 1
	nfsCold, nfsWarm := node.imports("nfs")
	cold, warm := node.imports("software")
	ownCold, ownWarm := node.imports("work")
	read, write := node.streams("work", 20)
	nfsRead, nfsWrite := node.streams("nfs", 20)
	heading("On an emulated PC", "NFS")
	ratio("Import, installed on the head, cold", "ms", cold, nfsCold, "0.5 x")
	ratio("Import, installed on the head, warm", "ms", warm, nfsWarm, "")
	ratio("Import, in the user's directory, cold", "ms", ownCold, nfsCold, "0.5 x")
	ratio("Import, in the user's directory, warm", "ms", ownWarm, nfsWarm, "")
	ratio("Reading a stream", "MB/s", read, nfsRead, "")
	ratio("Writing a stream", "MB/s", write, nfsWrite, "")
}
