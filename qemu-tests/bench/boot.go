package main

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"time"

	"github.com/u-root/u-root/pkg/cpio"

	"nightgrid/bootserver"
	"nightgrid/images"
	"nightgrid/initramfs"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/mac"
	"nightgrid/internal/quantity"
	"nightgrid/nodeagent/system"
)

const (
	pcMemory = 2 * quantity.GiB
	boots    = 3
)

type bootFigures struct{ seconds, megabytes, lostMiB []float64 }

// timeBoot switches a PC on, waits for ready, which says how much memory is
// left for jobs, and switches it off.
func (f *bootFigures) timeBoot(pc *lab.PC, ready func() quantity.Bytes) {
	before, started := get(pc.Traffic()), time.Now()
	must(pc.PowerOn())
	defer pc.CutPower()
	left := ready()
	f.seconds = append(f.seconds, time.Since(started).Seconds())
	f.megabytes = append(f.megabytes, float64(get(pc.Traffic())-before)/1e6)
	f.lostMiB = append(f.lostMiB, float64(pcMemory-left)/float64(quantity.MiB))
}

func benchPC(room *lab.Classroom) *lab.PC {
	return get(room.AddPC(lab.Model{Firmware: lab.UEFI, Memory: pcMemory}))
}

func (b bench) boot() {
	lab.Accelerated() // its trial boot must not be timed
	var floor, first, known, nbd bootFigures
	for range boots {
		b.bootPlain(&floor, floorInitramfs(), "", nil)
		b.bootOurs(&first, &known)
		b.bootNBD(&nbd)
	}
	heading("Boot", "Floor")
	ratio("First job's output, known machine", "s", median(known.seconds), median(floor.seconds), "1.35 x")
	ratio("First job's output, very first boot", "s", median(first.seconds), median(floor.seconds), "1.7 x")
	difference("On the wire, known machine", "MB", median(known.megabytes), median(floor.megabytes), "+8 MB")
	difference("On the wire, very first boot", "MB", median(first.megabytes), median(floor.megabytes), "")
	difference("RAM lost to jobs", "MiB", median(known.lostMiB), median(floor.lostMiB), "+25 MiB")
	heading("Boot of a known machine", "Debian on NBD")
	ratio("Time", "s", median(known.seconds), median(nbd.seconds), "")
	ratio("On the wire", "MB", median(known.megabytes), median(nbd.megabytes), "")
	ratio("RAM lost to jobs", "MiB", median(known.lostMiB), median(nbd.lostMiB), "")
}

func (b bench) bootOurs(first, known *bootFigures) {
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...))
	pc := benchPC(room)
	for _, figures := range []*bootFigures{first, known} {
		figures.timeBoot(pc, func() quantity.Bytes {
			get(room.AwaitNode(b.ctx, pc.MAC.String(), api.Booting))
			run := room.Command("run", "hostname")
			run.Dir = "/"
			output(room, run)
			return get(room.Client.Nodes(b.ctx))[0].Memory
		})
	}
}

// reportReady is how a system that is not ours says that it is up.
const reportReady = "grep -h -e count: -e MemAvailable: /proc/zoneinfo /proc/meminfo > /dev/ttyS0"

func floorInitramfs() []byte {
	return get(initramfs.Compressed(
		cpio.CharDev("/dev/ttyS0", 0o600, 4, 64), cpio.Directory("/proc", 0o755),
		initramfs.File("/busybox", get(os.ReadFile("/bin/busybox")), 0o755),
		initramfs.File("/init", []byte("#!/busybox sh\n/busybox mount -t proc proc /proc\n/busybox "+reportReady+"\n/busybox sleep 1000\n"), 0o755),
	))
}

// bootPlain boots the kit's kernel with another initramfs, through the same loaders.
func (b bench) bootPlain(figures *bootFigures, image []byte, arguments string, startServer func(*lab.Classroom) *lab.Process) {
	room, done := b.room()
	defer done()
	if must(os.WriteFile(room.Path("initramfs"), image, 0o600)); startServer != nil {
		defer startServer(room).Kill() // nbd-server ignores SIGTERM
	}
	room.Head = get(room.StartLogged(part("plain-boot", room.Path("initramfs"), "console=ttyS0,115200 "+arguments), room.Path("head.log")))
	pc := benchPC(room)
	figures.timeBoot(pc, func() quantity.Bytes {
		must(room.Await(b.ctx, "the PC", func() bool { return regexp.MustCompile(`MemAvailable: +\d+ kB`).MatchString(pc.Console()) }))
		return system.Available(pc.Console())
	})
}

// plainPolicy boots every machine into one initramfs.
type plainPolicy struct {
	kit       *images.Kit
	image     []byte
	arguments string
}

func (plainPolicy) Admit(bootserver.Client) error          { return nil }
func (plainPolicy) Observe(bootserver.Event)               {}
func (plainPolicy) Assign(mac.Address, netip.Addr) error   { return nil }
func (plainPolicy) Fixed(mac.Address) bool                 { return false }
func (p plainPolicy) KernelArguments() string              { return p.arguments }
func (plainPolicy) Keeps(mac.Address) bool                 { return true }
func (p plainPolicy) Kit(images.Arch) (*images.Kit, error) { return p.kit, nil }

func (p plainPolicy) Initramfs(bootserver.Client, netip.AddrPort) ([][]byte, error) {
	return [][]byte{p.image}, nil
}

func servePlainBoot(args []string) {
	policy := plainPolicy{get(images.DefaultCache().Open(images.AMD64)), get(os.ReadFile(args[0])), args[1]}
	network := &bootserver.Network{Interface: lab.Switch, Range: get(bootserver.ParseRange(lab.Range)), LeaseTime: time.Hour, Shared: true}
	server := &bootserver.Server{
		Networks: []*bootserver.Network{network}, Leases: bootserver.NewLeases(policy, nil, time.Now()), Policy: policy, Port: 7170,
	}
	get(network.Attach())
	must(server.Listen(context.Background()))
	server.Serve()
	web := http.Server{Addr: ":7170", Handler: server, ReadHeaderTimeout: time.Minute, ConnState: func(conn net.Conn, state http.ConnState) {
		if tcp, ok := conn.(*net.TCPConn); ok && state == http.StateNew {
			bootserver.Tune(tcp)
		}
	}}
	must(web.ListenAndServe())
}
