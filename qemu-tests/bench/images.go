package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"nightgrid/internal/lab"
)

const (
	linkSpeed = 125_000_000 // bytes a second
	roomSize  = 40
	imageSize = 1_000_000_000
	readSize  = 200_000_000
)

// writeRandom makes a file that no compression helps with.
func writeRandom(name string, size int64) {
	var seed [32]byte
	copy(seed[:], filepath.Base(name))
	must(os.MkdirAll(filepath.Dir(name), 0o755))
	file := get(os.Create(name))
	get(io.CopyN(file, rand.NewChaCha8(seed), size))
	must(file.Close())
}

// writeInputs makes readSize bytes: half in one file, and half in many of 20 to 400 kB.
func writeInputs(dir string) {
	left, random := int64(readSize/2), rand.New(rand.NewPCG(1, 2))
	for writeRandom(filepath.Join(dir, "large"), left); left > 0; {
		size := min(left, 20_000+random.Int64N(380_000))
		writeRandom(filepath.Join(dir, fmt.Sprint("small", left)), size)
		left -= size
	}
}

// gigabitRoom starts a head behind a link of linkSpeed, and joins nodes that are processes.
func (b bench) gigabitRoom(room *lab.Classroom, config string, nodes int, memory string) (hosts []*lab.Host) {
	must(room.Throttle(lab.Switch, linkSpeed), room.StartHead(b.ctx, config, "--listen", lab.HeadAddress+":7170"))
	for number := range nodes {
		host, _, err := room.JoinFromSwitch(b.ctx, number, "--cpus", "1", "--mem", memory)
		hosts = append(hosts, get(host, err))
	}
	return hosts
}

func nightgrid(room *lab.Classroom, args ...string) string {
	cmd := room.Command(args...)
	cmd.Dir = room.Path("work")
	must(os.MkdirAll(cmd.Dir, 0o755))
	return output(room, cmd)
}

// onTheLink gives the seconds that work takes, and the megabytes that the head sends meanwhile.
func onTheLink(room *lab.Classroom, work func()) (seconds, megabytes float64) {
	before, started := get(room.Sent(lab.Switch)), time.Now()
	work()
	return time.Since(started).Seconds(), float64(get(room.Sent(lab.Switch))-before) / 1e6
}

func (b bench) images() {
	room, done := b.room()
	defer done()
	root := room.Path("root")
	writeInputs(root + "/wanted")
	writeRandom(root+"/unwanted", imageSize-readSize)
	writeInputs(room.Path("work/input"))
	must(os.WriteFile(root+"/busybox", get(os.ReadFile("/bin/busybox")), 0o755))
	output(room, exec.CommandContext(b.ctx, "tar", "-C", root, "-cf", room.Path("image.tar"), "."))
	hosts := b.gigabitRoom(room, "", roomSize, "128M") // so that one machine holds all their caches

	copying, _ := onTheLink(room, func() {
		output(room, exec.CommandContext(b.ctx, "dd", "bs=1M", "conv=fsync", "if="+room.Path("image.tar"), "of="+room.Path("copy")))
	})
	adding, _ := onTheLink(room, func() { nightgrid(room, "image", "add", "big", room.Path("image.tar")) })
	everyNode := func(args ...string) func() {
		return func() { nightgrid(room, append([]string{"run", "--array", "1-" + strconv.Itoa(roomSize)}, args...)...) }
	}
	_, inputSent := onTheLink(room, everyNode("sh", "-c", "cat input/* > /dev/null"))
	seconds, sent := onTheLink(room, everyNode("--image", "big", "/busybox", "sh", "-c", "/busybox cat /wanted/* > /dev/null"))

	get(room.Start(part("http-server", room.Dir)))
	theirSeconds, theirSent := onTheLink(room, func() {
		var downloads []*lab.Process
		for _, host := range hosts {
			downloads = append(downloads, get(host.Start(part("http-client", "image.tar"))))
		}
		for _, download := range downloads {
			if download.Wait() != 0 {
				panic("a download failed")
			}
		}
	})
	heading("40 nodes read 200 MB of a 1 GB image", "Each downloads it")
	ratio("Time", "s", seconds, theirSeconds, "0.1 x")
	ratio("The head sends", "MB", sent, theirSent, "")
	heading("The head sends to 40 nodes", "One node reads")
	ratio("From an image", "MB", sent, readSize/1e6, "3 x")
	ratio("From a job's input", "MB", inputSent, readSize/1e6, "about 1 x")
	heading("Adding the image", "Copying its archive")
	ratio("Time", "s", adding, copying, "")
}

func serveHTTP(args []string) {
	must((&http.Server{Addr: ":80", Handler: http.FileServer(http.Dir(args[0])), ReadHeaderTimeout: time.Minute}).ListenAndServe())
}

// downloadHTTP neither stores nor unpacks what it gets.
func downloadHTTP(args []string) {
	for range 100 { // until the server listens
		if response, err := http.Get("http://" + lab.HeadAddress + "/" + args[0]); err == nil { //nolint:noctx // a Host ends its processes
			if get(io.Copy(io.Discard, response.Body)) > imageSize && response.Body.Close() == nil {
				return
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	os.Exit(1)
}
