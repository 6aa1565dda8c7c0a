package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
)

// slurmsTimeout is its default SlurmctldTimeout, in seconds. It is not measured.
const slurmsTimeout = 120

func (b bench) failover() {
	first, done := b.room()
	defer done()
	config := fmt.Sprintf("[heads]\nshared_storage = ['%s']\n", first.Path("work"))
	network := lab.Alone + "dhcp_range = '" + lab.Range + "'\n"
	must(os.Mkdir(first.Path("work"), 0o755), first.StartHead(b.ctx, config+network, "--enrol", "1h"))
	_, _, err := first.JoinFromSwitch(b.ctx, 1, "--cpus", strconv.Itoa(slots))
	must(err)
	system := b.ours(first)
	measure := func() []float64 {
		system.shell(system.run)
		return []float64{medianOf(3, func() float64 { return system.arrayRate(1000) }), system.milliseconds(system.run)}
	}
	alone := measure()

	second, witness := get(first.AddNeighbour(2)), get(first.AddNeighbour(3))
	defer func() { must(second.Close(), witness.Close()) }()
	get(first.AddMember(b.ctx, second, network))
	get(first.AddMember(b.ctx, witness, "", "--witness"))
	firstLeads := func() {
		must(first.Await(b.ctx, "the first head to lead", func() bool { return get(first.AwaitMembers(b.ctx, 3))[0].State == api.Leading }))
	}
	firstLeads()
	together := measure()

	firmware := firmwareOn(first)
	defer firmware.Close()
	ask := func() { leaseAll(b.ctx, firmware, 0, 1, 100*time.Millisecond) }
	ask()
	survivor := system
	survivor.env = []string{"NIGHTGRID_STATE=" + second.State(), "NG=" + b.program}
	var ran, leased []float64
	for range 7 {
		died := time.Now()
		must(first.Die())
		var asking sync.WaitGroup
		asking.Go(func() { ask(); leased = append(leased, time.Since(died).Seconds()) })
		survivor.shell(system.run)
		ran = append(ran, time.Since(died).Seconds())
		asking.Wait()
		must(first.Unmute(lab.Switch), first.StartHead(b.ctx, config+network))
		firstLeads()
	}
	heading("The leader goes silent", "Slurm's default wait")
	ratio(fmt.Sprintf("Until a new job has ended (at worst %.1f s)", slices.Max(ran)), "s", median(ran), slurmsTimeout, "5 s")
	ratio(fmt.Sprintf("Until a PC has its lease (at worst %.1f s)", slices.Max(leased)), "s", median(leased), slurmsTimeout, "5 s")
	heading("Two heads and a witness", "One head")
	ratio("Array of 1,000", "/s", together[0], alone[0], "")
	ratio("`run true`", "ms", together[1], alone[1], "")
}

func firmwareOn(room *lab.Classroom) (conn *net.UDPConn) {
	host := get(room.AddHost())
	must(room.Connect(host, lab.Switch, nil, netip.MustParsePrefix("10.77.0.50/24")), host.Do(func() (err error) {
		conn, err = server4.NewIPv4UDPConn(lab.Switch, &net.UDPAddr{Port: dhcpv4.ClientPort})
		return err
	}))
	must(conn.SetReadDeadline(time.Now()))
	return conn
}
