package qemutests

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

// classroom is two PCs that many tests share, since a boot takes a while.
type classroom struct {
	labtest.Room
	bios, uefi       *lab.PC
	alice, bob, root labtest.User
}

const classroomConfig = lab.Serial + "[jobs]\nlog_limit = '2M'\nprocesses_per_cpu = 64\n" + lab.Alone + "lease_time = '40s'\n"

func (c classroom) run(t *testing.T, name string, test func(classroom)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		c.Room = c.In(t)
		c.alice, c.bob, c.root = c.alice.In(c.Room), c.bob.In(c.Room), c.root.In(c.Room)
		test(c)
	})
}

// only sends the test's jobs to one PC.
func (c classroom) only(pc *lab.PC) (undo func()) {
	other := map[*lab.PC]*lab.PC{c.bios: c.uefi, c.uefi: c.bios}[pc].MAC.String()
	c.root.Run("node", "drain", other)
	return func() { c.root.Run("node", "resume", other) }
}

func TestClassroom(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	c := classroom{Room: r, alice: r.AddUser("alice"), bob: r.AddUser("bob"), root: r.Root()}
	r.Serve(classroomConfig, lab.OwnNetwork()...)
	c.bios = r.Boot(lab.Model{Firmware: lab.BIOS})
	r.Node(c.bios, api.Seen)
	c.bios.CutPower()
	if log := r.NodeLog(c.bios); strings.Contains(log, "loader") {
		t.Errorf("promise 3: a machine that is not approved fetched a boot file:\n%s", log)
	}
	c.root.Run("node", "approve", "pc-000001")
	c.root.Run("node", "approve", "52-54-00-00-00-02", "--name", "teacher")
	r.Must(c.bios.PowerOn())
	c.uefi = r.Boot(lab.Model{Firmware: lab.UEFI, CPUs: 2})
	r.Node(c.bios, api.Ready)
	r.Node(c.uefi, api.Ready)
	r.Contains(c.alice.Run("nodes"), "pc-000001  ready", "teacher    ready")

	c.run(t, "Python", python)
	c.run(t, "BLAST", blast)
	c.run(t, "Steps", steps)
	c.run(t, "Promise6Limits", limits)
	c.run(t, "Promise7Isolation", isolation)
	c.run(t, "Promise4HeadKilled", headKilled)
	c.run(t, "Promise5CablePulled", cablePulled)
	c.run(t, "Promise5PowerCut", powerCut)
}

func python(c classroom) {
	c.alice.Write("work/words.txt", "the room is free at night\nthe room is back by day\n")
	c.alice.Write("work/count.py", `import collections, json, os, sys
os.makedirs(sys.argv[1])
counts = collections.Counter(open("words.txt").read().split())
with open(sys.argv[1] + "/partial", "w") as out:
    json.dump(counts.most_common(), out)
os.rename(sys.argv[1] + "/partial", sys.argv[1] + "/counts.json")
print(len(counts))
`)
	c.alice.Dir += "/work"
	labtest.Equal(c.Room, "the output", c.alice.Run("run", "python3", "count.py", "grid"), c.alice.Shell("python3 count.py local"))
	c.alice.Shell("cmp grid/counts.json local/counts.json")
	labtest.Equal(c.Room, "the owners", c.alice.Shell("stat -c %U:%G grid grid/counts.json"), "alice:alice\nalice:alice\n")
	c.Contains(c.alice.Run("run", "getent", "hosts", "teacher"), "10.77.0.")
}

func blast(c classroom) {
	const tasks = 6
	random := rand.New(rand.NewPCG(1, 2))
	var genes strings.Builder
	for gene := range 60 {
		bases := make([]byte, 2000)
		for i := range bases {
			bases[i] = "ACGT"[random.IntN(4)]
		}
		fmt.Fprintf(&genes, ">gene%d\n%s\n", gene, bases)
		if gene < tasks {
			bases[400], bases[450] = 'N', 'N'
			c.alice.Write(fmt.Sprintf("blast/query%d.fa", gene), fmt.Sprintf(">query%d\n%s\n", gene, bases[300:900]))
		}
	}
	c.alice.Write("blast/genes.fa", genes.String())
	c.alice.Dir += "/blast"
	c.alice.Write("search", "BLAST_USAGE_REPORT=false blastn -db genes -query query$NIGHTGRID_TASK_ID.fa -outfmt 6 -out $1$NIGHTGRID_TASK_ID.tsv\n")
	c.alice.Shell("BLAST_USAGE_REPORT=false makeblastdb -in genes.fa -dbtype nucl -out genes; for n in 0 1 2 3 4 5; do NIGHTGRID_TASK_ID=$n sh search local; done")
	id := c.alice.Submit("--array", fmt.Sprintf("0-%d", tasks-1), "sh", "search", "grid")
	labtest.Equal(c.Room, "the tasks that completed", c.alice.Wait(id).Counts[job.Completed], tasks)
	nodes := map[job.NodeName]bool{}
	for task := range tasks {
		nodes[c.alice.Job(fmt.Sprintf("%s_%d", id, task)).Node] = true
		hits := c.alice.Read(fmt.Sprintf("grid%d.tsv", task))
		c.Contains(hits, fmt.Sprintf("query%d\tgene%[1]d\t", task))
		labtest.Equal(c.Room, "the hits", hits, c.alice.Read(fmt.Sprintf("local%d.tsv", task)))
	}
	labtest.Equal(c.Room, "the PCs used", len(nodes), 2)
	labtest.Equal(c.Room, "the owners", c.alice.Shell("stat -c %U grid*.tsv | uniq"), "alice\n")
}

func isolation(c classroom) {
	c.bob.Write("diary", "SECRET")
	c.alice.Write(".ssh/id_ed25519", "SECRET")
	c.alice.Write("sub/plain", "plain\n")
	c.alice.Shell("ln -s ~/.ssh keys; ln -s /etc/shadow shadow")
	script := fmt.Sprintf(`cat ~/sub/plain; cat %s/diary /etc/shadow ~/shadow ~/.ssh/* ~/keys/id_ed25519 ~/sub/../.ssh/id_ed25519 \
		/proc/1/root/etc/shadow /proc/1/environ /ticket %s/private/key; grep -v ^major /proc/partitions | grep .; true`, c.bob.Home, c.State())
	for _, dir := range []string{c.alice.Home, c.alice.Home + "/sub", c.Path("home"), c.Dir, "/tmp", "/etc", "/"} {
		c.alice.Dir = dir
		labtest.Equal(c.Room, "what a job read from "+dir, c.alice.Run("run", "sh", "-c", script), "plain\n")
	}
	for _, dir := range []string{"/.ssh", "/keys"} {
		c.alice.Dir = c.alice.Home + dir
		c.Contains(c.alice.Try("run", "cat", "id_ed25519").Stderr, "dot entry")
	}
	c.alice.Dir = c.alice.Home
	labtest.Equal(c.Room, "root's job", c.root.Run("run", "sh", "-c", "cat /etc/shadow; grep CapEff /proc/self/status"), "CapEff:\t0000000000000000\n")

	id := c.bob.Submit("sh", "-c", "echo SECRET; sleep 600")
	c.bob.UntilPrinted(id, "SECRET")
	for _, command := range []string{"cancel", "logs", "job", "wait", "retry"} {
		result := c.alice.Try(command, id)
		c.Contains(result.Stderr, "another user's")
		labtest.Equal(c.Room, "the output of "+command, result.Stdout, "")
	}
	labtest.Equal(c.Room, "the job's state", c.bob.Job(id).State, job.Running)
	c.bob.Run("cancel", id)
}
