package main

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/hashicorp/yamux"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

const (
	puppets     = 2000
	puppetCPUs  = 4
	meanTask    = 10 * time.Second
	queuedTasks = 1_000_000
)

// runPuppets is nodes that speak the whole link to a real head, and only pretend to run their tasks.
func runPuppets(args []string) {
	ctx, client := context.Background(), api.NewClient(args[0])
	for number := range puppets {
		text := get(client.Token(ctx)).Token
		token := get(link.ParseToken(text))
		public, private, _ := ed25519.GenerateKey(nil)
		conn := get(link.Dial(ctx, token))
		answer := get(link.Ask(conn, link.Enrolment{
			Version: link.Version, Token: text, Name: job.NodeName(fmt.Sprint("node", number)), PublicKey: get(x509.MarshalPKIXPublicKey(public)),
		}))
		must(conn.Close())
		conn = get(link.Dial(ctx, token, tls.Certificate{Certificate: [][]byte{answer.Certificate}, PrivateKey: private}))
		go puppet(get(get(yamux.Client(conn, link.Multiplexing())).Open()))
	}
	select {}
}

func puppet(control net.Conn) {
	get(link.Ask(control, link.Open{Purpose: link.Control}))
	hardware := link.Hardware{Arch: runtime.GOARCH, CPUs: puppetCPUs, Memory: 8 * quantity.GiB}
	must(wire.Send(control, link.Hello{Hardware: hardware}, nil))
	messages, started, ended := bufio.NewReader(control), time.Now(), make(chan job.Attempt)
	_, _, err := wire.Receive[link.Welcome](messages)
	go func() {
		for beats := time.Tick(link.Heartbeat); ; {
			var message link.FromNode
			select {
			case <-beats:
				message.Beat = time.Since(started)
			case attempt := <-ended:
				message.Reports = []link.Report{{Attempt: attempt, Outcome: job.Outcome{State: job.Completed}}}
			}
			_ = wire.Send(control, message, nil) // the reader notices
		}
	}()
	for err == nil {
		var message link.FromHead
		message, _, err = wire.Receive[link.FromHead](messages)
		for _, assignment := range message.Start {
			time.AfterFunc(rand.N(2*meanTask), func() { ended <- assignment.Attempt })
		}
	}
	panic(err)
}

func (b bench) scale() {
	const arrays = 1000
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, ""), os.Mkdir(room.Path("work"), 0o755))
	system := b.ours(room)
	timeCommands := func() (took []float64) {
		for _, command := range []string{"submit true", "jobs", "nodes", "why $($NG submit true)", "cancel $($NG submit true)"} {
			took = append(took, system.milliseconds("$NG "+command))
		}
		return append(took, system.headMebibytes())
	}
	small := timeCommands()
	nodes := get(room.StartLogged(part("puppets", room.State()), room.Path("puppets.log")))
	must(room.Await(b.ctx, "the nodes", func() bool {
		time.Sleep(time.Second)
		return system.number(`$NG nodes | awk '$2 == "ready" { n++ } END { print n + 0 }'`) == puppets
	}))
	b.submitByAPI(system, arrays, api.Submission{Array: fmt.Sprint("1-", queuedTasks/arrays)})
	time.Sleep(3 * meanTask)
	large := timeCommands()
	running := 0
	for _, j := range get(room.Client.Jobs(b.ctx, false)) {
		running += j.Counts[job.Running]
	}
	select {
	case <-nodes.Ended():
		panic("a node lost its link")
	default:
	}
	heading("2,000 nodes and 1,000,000 tasks", "An empty head")
	for i, name := range []string{"`submit`", "`jobs`", "`nodes`", "`submit` and `why`", "`submit` and `cancel`"} {
		ratio(name, "ms", large[i], small[i], "")
	}
	ratio("The head's memory", "MiB", large[len(large)-1], small[len(small)-1], "")
	heading("At that scale", "All")
	ratio("CPUs at work", "CPUs", float64(running), puppets*puppetCPUs, "")
}
