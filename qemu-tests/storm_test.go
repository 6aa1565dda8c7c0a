package qemutests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
)

// stormJob takes its name and how many fifths of a second to run.
const stormJob = `say() { echo $0 $NIGHTGRID_JOB_ID $NIGHTGRID_ATTEMPT $EPOCHREALTIME $1 > /dev/udp/127.0.0.1/9000; }
say false; for ((i = 0; i < $1; i++)); do sleep 0.2; say false; done; [[ $0 != *1 ]] || echo $0 $NIGHTGRID_ATTEMPT; say true`

const callers = 16

// storm is a site of real processes that takes jobs while faults follow one another.
type storm struct {
	*site
	*history
	nodes  []*lab.Host
	random *rand.Rand
	faults map[string]int
}

func TestPromises4And5InAStorm(t *testing.T) {
	t.Parallel()
	jobs, err := strconv.Atoi(cmp.Or(os.Getenv("NIGHTGRID_STORM"), "500"))
	if err != nil {
		t.Fatal(err)
	}
	for kind, cases := range weather(t, "faulty", jobs) {
		t.Errorf("%d times %s, such as %q", len(cases), kind, cases[:min(len(cases), 5)])
	}
}

// `make soak` builds this head, which answers before it has stored, and gives nodes up before their lease ends.
func TestAStormFindsPlantedBugs(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(filepath.Join(programs, "planted")); err != nil {
		t.Skip("`make soak` runs this")
	}
	breaches := weather(t, "planted", 500)
	for _, kind := range []breach{jobLost, overlapping} {
		if len(breaches[kind]) == 0 {
			t.Errorf("no job was found %s", kind)
		} else {
			t.Logf("%d times %s, such as %q", len(breaches[kind]), kind, breaches[kind][0])
		}
	}
}

func weather(t *testing.T, program string, jobs int) map[breach][]string {
	t.Helper()
	seed, _ := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	r := labtest.New(t, programs)
	alice := r.AddUser("alice")
	s := &storm{history: newHistory(), random: rand.New(rand.NewPCG(seed, 0)), faults: map[string]int{}}
	s.site = newSite(r, program, "[heads]\nshared_storage = ['"+alice.Home+"']\n")
	s.gather()
	for number := 1; number <= 2; number++ {
		host, _, err := r.JoinFromSwitch(r.Context(), number, "--cpus", "48")
		r.Must(err)
		s.nodes = append(s.nodes, host)
		s.record(host)
	}

	began := time.Now()
	users, calm := context.WithCancel(t.Context())
	var submitting sync.WaitGroup
	defer submitting.Wait()
	defer calm()
	var names atomic.Int64
	for caller := range callers {
		submitting.Go(func() { s.submit(users, s.members[caller%2].State(), alice.Home, &names, jobs) })
	}
	for acknowledged := 0; acknowledged < jobs; acknowledged, _ = s.counts() {
		s.round()
	}
	calm()
	submitting.Wait()
	s.settle()
	r.Until("the queue to empty", func() bool {
		unfinished, err := r.Client.Jobs(t.Context(), false)
		return err == nil && !slices.ContainsFunc(unfinished, func(j *api.Job) bool { return j.State != job.Held })
	})
	breaches, reruns := s.check(func(id job.ID) (api.Job, string, error) {
		var output []byte
		end, err := r.Client.Output(t.Context(), job.Ref{Job: id}, false, func(event api.Event) error {
			output = append(output, event.Stdout...)
			return nil
		})
		return end.Job, string(output), err
	})
	acknowledged, _ := s.counts()
	t.Logf("seed %d: %d jobs and %d reruns in %.0f s, %d results seen on the way, with the faults %v", seed, acknowledged, reruns, time.Since(began).Seconds(), len(s.told), s.faults)
	if reruns == 0 || len(s.told) == 0 {
		t.Error("the storm was too mild to show anything")
	}
	return breaches
}

// record listens on a node's own loopback, which no fault touches.
func (s *storm) record(node *lab.Host) {
	var conn *net.UDPConn
	s.Must(node.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9000})
		return err
	}))
	s.T.Cleanup(func() { conn.Close() })
	s.Must(conn.SetReadBuffer(4 << 20))
	go func() {
		for line := make([]byte, 200); ; {
			size, err := conn.Read(line)
			if err != nil {
				return
			}
			var heard sign
			if _, err := fmt.Sscan(string(line[:size]), &heard.name, &heard.id, &heard.attempt, &heard.at, &heard.last); err == nil {
				s.note(heard)
			}
		}
	}()
}

// submit spreads a small number of jobs over a round of faults, and keeps a large one from outrunning the nodes.
func (s *storm) submit(ctx context.Context, state, dir string, names *atomic.Int64, jobs int) {
	client := api.NewClient(state)
	defer client.Close()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for ticks := time.Tick(callers * 30 * time.Second / time.Duration(jobs)); ctx.Err() == nil; <-ticks {
		if acknowledged, begun := s.counts(); acknowledged-begun > 2000 {
			continue
		}
		number, fifths := names.Add(1), 0
		// Now and then a job outlasts a node's lease.
		if number%int64(max(jobs/200, 100)) == 1 {
			fifths = int((link.LostAfter + 4*time.Second) / (200 * time.Millisecond))
		}
		name := fmt.Sprint("s", number)
		submission := api.Submission{Key: name, Name: name, Dir: api.Text(dir), Env: []api.Text{"PATH=/usr/bin"},
			Command: []api.Text{"bash", "-c", stormJob, api.Text(name), api.Text(strconv.Itoa(fifths))}}
		// A clock's jump makes saves due, and a job that wakes from one signs with its old attempt's number.
		submission.NoSleep = true
		id, err := client.Submit(ctx, submission)
		for ; err != nil && ctx.Err() == nil; id, err = client.Submit(ctx, submission) {
			<-time.After(50 * time.Millisecond)
		}
		if err != nil {
			return
		}
		s.locked(func() { s.acknowledged[name] = id })
		if number%10 == 0 {
			waiting.Go(func() {
				if end, err := client.Wait(ctx, job.Ref{Job: id}); err == nil {
					s.locked(func() { s.told[name] = end.Job })
				}
			})
		}
	}
}

// round has each fault of the heads once, and meanwhile cuts a node off until it is lost.
func (s *storm) round() {
	var long job.ID
	var node *lab.Host
	s.Until("a long job to begin", func() bool {
		if long = s.justBegun(); long == 0 {
			return false
		}
		j, _ := s.leader().Client.Job(s.T.Context(), job.Ref{Job: long})
		if j.State == job.Running && j.Attempts == 1 {
			node = s.nodes[j.Node[len("node")]-'1']
		}
		return node != nil
	})
	s.Must(node.Mute(lab.Switch))
	s.faults["node cut off"]++
	faults := s.headFaults()
	kinds := slices.Sorted(maps.Keys(faults))
	s.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for _, kind := range kinds {
		victim := s.leader()
		if pick := s.random.IntN(12); pick < len(s.members) && kind != "power cut" {
			victim = s.members[pick]
		}
		s.faults[kind]++
		heal := faults[kind](victim)
		<-time.After(time.Duration(1500+s.random.IntN(2500)) * time.Millisecond)
		heal()
		<-time.After(time.Duration(s.random.IntN(1500)) * time.Millisecond)
	}
	// Each new leader gives a node its full time again.
	s.Until("the node's jobs to run elsewhere", func() bool {
		j, _ := s.leader().Client.Job(s.T.Context(), job.Ref{Job: long})
		return j.Attempts > 1
	})
	s.Must(node.Unmute(lab.Switch))
}

func (s *storm) headFaults() map[string]func(victim member) (heal func()) {
	return map[string]func(member) func(){
		"kill": func(m member) func() {
			m.KillHead()
			return m.start
		},
		"power cut": func(m member) func() {
			s.Must(m.Mute(lab.Switch))
			<-time.After(400 * time.Millisecond) // a leader takes submissions for that long, and can store none
			m.KillHead()
			return m.revive
		},
		"pause": func(m member) func() {
			m.Head.Signal(syscall.SIGSTOP)
			return func() { m.Head.Signal(syscall.SIGCONT) }
		},
		"one-way partition": func(m member) func() {
			to := s.besides(m)[s.random.IntN(len(s.members)-1)].Address
			s.Must(m.Block(to))
			return func() { s.Must(m.Unblock(to)) }
		},
		"partition": func(m member) func() {
			each := func(change func(*lab.Host, member) error) (err error) {
				for _, other := range s.besides(m) {
					err = errors.Join(err, change(m.Host, other), change(other.Host, m))
				}
				return err
			}
			s.Must(each(func(from *lab.Host, to member) error { return from.Block(to.Address) }))
			return func() { s.Must(each(func(from *lab.Host, to member) error { return from.Unblock(to.Address) })) }
		},
		"clock jump": func(m member) func() {
			s.Must(os.WriteFile(m.Path("skew"), fmt.Appendf(nil, "%dm", s.random.IntN(600)-300), 0o600))
			return func() {}
		},
	}
}
