package qemutests

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"nightgrid/images"
	"nightgrid/internal/lab"
)

// At each boot the machine's head lists its jobs, and then takes new ones from three loops.
const headSetUp = `
cp -a "$SYSTEM" root
cp "$PROGRAMS/nightgrid" root/usr/bin/
cat > root/head <<'END'
#!/bin/bash
export PATH=/usr/bin:/usr/sbin
cd /
nightgrid serve --listen 0.0.0.0:7170 &
until nightgrid jobs > /tmp/jobs 2> /dev/null; do kill -0 $! || echo "the head has stopped"; sleep 0.2; done
cat /tmp/jobs
echo "that is all"
for loop in 1 2 3; do
	while name=j$SRANDOM; do id=$(nightgrid submit --name $name true) && echo "acknowledged $id $name."; done &
done
wait
END
chmod +x root/head
mv root/boot/vmlinuz-* linux
mv root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root root.img 2G
rm -r root
`

func TestPromise4ThroughPowerCuts(t *testing.T) {
	t.Parallel()
	cuts, err := strconv.Atoi(cmp.Or(os.Getenv("NIGHTGRID_CUTS"), "2"))
	r := newRoom(t)
	root := r.Root()
	system, missing := images.DefaultCache().Installed(t.Context(), os.Stderr)
	r.Must(err, missing)
	root.Shell(fmt.Sprintf("SYSTEM=%s PROGRAMS=%s", system, programs) + headSetUp)
	machine, err := r.AddPC(lab.Model{Firmware: lab.BIOS, Extra: []string{
		"-kernel", root.Home + "/linux", "-initrd", root.Home + "/initrd", "-append", "root=/dev/vda rw init=/head fsck.mode=skip quiet console=ttyS0,115200",
		"-drive", "if=virtio,format=raw,file=" + root.Home + "/root.img",
	}})
	r.Must(err)
	random, acknowledged := rand.New(rand.NewPCG(1, 0)), regexp.MustCompile(`acknowledged (\d+) (j\d+)\.`)
	for cut := 0; ; cut++ {
		before := machine.Console()
		printed := func() string { return strings.TrimPrefix(machine.Console(), before) }
		r.Must(machine.PowerOn())
		r.Until("the head to list its jobs", func() bool {
			return strings.Contains(printed(), "that is all") || strings.Contains(printed(), "the head has stopped")
		})
		listed, _, started := strings.Cut(printed(), "that is all")
		promised := acknowledged.FindAllStringSubmatch(before, -1)
		for _, job := range promised {
			if !regexp.MustCompile(`(?m)^` + job[1] + ` .*\b` + job[2] + `\b`).MatchString(listed) {
				t.Fatalf("after cut %d job %s, %s, is gone:\n%s", cut, job[1], job[2], listed)
			}
		}
		if !started || len(promised) < 3*cut {
			t.Fatalf("after cut %d, with %d jobs acknowledged:\n%s", cut, len(promised), listed)
		} else if cut == cuts {
			t.Logf("all %d acknowledged jobs are there after %d cuts", len(promised), cuts)
			return
		}
		r.Until("some submissions", func() bool { return len(acknowledged.FindAllString(printed(), 3)) == 3 })
		<-time.After(time.Duration(random.IntN(1000)) * time.Millisecond)
		machine.CutPower()
	}
}
