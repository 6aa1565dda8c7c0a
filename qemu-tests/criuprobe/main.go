// Command criuprobe is /init of a test machine. It runs a job in the real
// sandbox on the real file service, has CRIU dump it, and restores it onto
// fresh mounts. It prints what the job wrote.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"nightgrid/internal/files/export"
	"nightgrid/internal/files/mount"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/swarm"
	"nightgrid/internal/wire"
	"nightgrid/nodeagent/cgroup"
	"nightgrid/nodeagent/sandbox"
	"nightgrid/nodeagent/system"
)

// The job holds a variable, a child, a file in RAM, an open file on the head
// and the agent's pipes across the move.
const script = `exec 3> result; kept=variable; echo ram > /tmp/file; busybox sleep 1000 &
echo before >&3; echo up; read word
echo $word $kept $(busybox cat /tmp/file) $(busybox id -u) >&3; kill $!; exit 7`

const (
	home = "/home/alice"
	root = sandbox.WorkDir + "/restored"
)

func main() {
	run := map[string]func() error{sandbox.InitName: sandbox.RunInit, export.HelperName: export.RunHelper, system.ModprobePath: system.RunModprobe}[os.Args[0]]
	if run != nil {
		must(run())
		return
	}
	must(system.Mount(), sandbox.Prepare(), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
	must(os.MkdirAll(home, 0o755), os.Chown(home, 1000, 1000), os.Mkdir("/images", 0o700), os.Setenv("PATH", "/usr/bin"))
	must(os.Mkdir("/dev/pts", 0o755), unix.Mount("devpts", "/dev/pts", "devpts", 0, ""))
	get(system.NewDrivers(slog.Default())).Load("unix_diag", "nf_tables")
	p := probe{site: get(export.NewSite(nil, nil, nil, nil)), pool: get(export.NewPool("/pool"))}
	p.dump()
	exit := p.restore()
	fmt.Printf("probe: exit %d, result %q\n", exit.Code, get(os.ReadFile(home+"/result")))
	powerOff()
}

func powerOff() {
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // waits for the console
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		fmt.Println("probe: failed:", err)
		powerOff()
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

type probe struct {
	site  *export.Site
	pool  *export.Pool
	files *mount.Client
	// What the job's outside descriptors were called at the dump.
	control, stdin, stdout string
}

var spec = &job.Spec{Owner: job.Owner{UID: 1000, GID: 1000, Home: home}, Exports: []string{home}}

// mounts makes a new image mount at dir, and a new mount of the job's files.
func (p *probe) mounts(dir string, attempt int) *os.File {
	cache := get(swarm.NewCache(16*quantity.MiB, tls.Certificate{}, slog.Default()))
	attach(get(mount.Image(mount.NewClient(func(context.Context) (net.Conn, error) { return p.pool.OpenImage("/", p.site.ImageView()) }, cache))), dir)
	p.files = mount.NewClient(func(context.Context) (net.Conn, error) {
		return p.pool.Open(spec.Owner, p.site.AttemptView(spec, job.Attempt{Job: 1, Number: attempt}, 0))
	}, cache)
	_, files, err := mount.Files(p.files)
	return get(files, err)
}

func attach(tree *os.File, dir string) {
	must(os.MkdirAll(dir, 0o755), unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH), tree.Close())
}

func pipe() (read, write *os.File, name string) {
	read, write, err := os.Pipe()
	must(err)
	return read, write, get(os.Readlink(fmt.Sprintf("/proc/self/fd/%d", read.Fd())))
}

func (p *probe) dump() {
	const image = sandbox.WorkDir + "/image1"
	box := get(sandbox.Start())
	must(box.Build(sandbox.Layout{
		Hostname: "node", Image: image, Trees: p.site.Software, Links: p.site.Links, Exports: spec.Exports,
		Scratch: map[string]quantity.Bytes{"/tmp": quantity.MiB, "/dev/shm": quantity.MiB}, Owner: spec.Owner, Dir: home,
	}, p.mounts(image, 1)))
	group := get(get(cgroup.Open(true, quantity.GiB)).New("job", cgroup.Limits{CPUs: 1, Memory: 64 * quantity.MiB, Processes: 10}))
	stdin, feed, inName := pipe()
	output, stdout, outName := pipe()
	p.stdin, p.stdout = inName, outName
	must(box.Begin(sandbox.Command{Args: []string{"dash", "-c", script}, Env: []string{"PATH=/usr/bin"}}, stdin, stdout, stdout, group.Dir))
	get(bufio.NewReader(output).ReadString('\n'))

	// CRIU takes the root as given. It holds only mount points and links.
	must(os.Mkdir(root, 0o755), unix.Mount("tmpfs", root, "tmpfs", 0, ""))
	must(exec.CommandContext(context.Background(), "dash", "-c", fmt.Sprintf("tar -C /proc/%d/root --one-file-system -c . | tar -C %s -x", box.PID(), root)).Run())

	args := []string{"dump", "--tree", strconv.Itoa(box.PID())}
	for _, fd := range get(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", box.PID()))) {
		var inode int
		if _, err := fmt.Sscanf(get(os.Readlink(fd)), "socket:[%d]", &inode); err == nil {
			p.control, args = get(os.Readlink(fd)), append(args, "--external", fmt.Sprintf("unix[%d]", inode))
		}
	}
	for _, name := range append([]string{sandbox.InitPath, home}, p.site.Software...) {
		args = append(args, "--external", fmt.Sprintf("mnt[%s]:%s", name, filepath.Base(name)))
	}
	criu(nil, args...)
	box.Close()
	p.files.Close()
	must(feed.Close(), unix.Unmount(image, unix.MNT_DETACH))
}

func (p *probe) restore() sandbox.Exit {
	const image, files = sandbox.WorkDir + "/image2", sandbox.WorkDir + "/files2"
	attach(p.mounts(image, 2), files)
	args := []string{"restore", "--restore-detached", "--root", root,
		"--external", "mnt[init]:" + sandbox.ProgramPath, "--external", "mnt[alice]:" + files + home,
		"--inherit-fd", "fd[3]:" + p.control, "--inherit-fd", "fd[4]:" + p.stdin, "--inherit-fd", "fd[5]:" + p.stdout}
	for _, tree := range p.site.Software {
		args = append(args, "--external", fmt.Sprintf("mnt[%s]:%s", filepath.Base(tree), image+tree))
	}
	control, theirs, err := wire.Pair()
	must(err)
	stdin, feed, _ := pipe()
	criu([]*os.File{theirs, stdin, os.Stdout}, args...)
	must(theirs.Close())
	get(io.WriteString(feed, "after\n"))
	exit, _, err := wire.Receive[sandbox.Exit](control)
	return get(exit, err)
}

func criu(given []*os.File, args ...string) {
	cmd := exec.CommandContext(context.Background(), "/usr/sbin/criu", append(args, "--images-dir", "/images", "--manage-cgroups=ignore")...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stdout, given
	must(cmd.Run())
}
