package main

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/pin/tftp/v3"

	"nightgrid/images"
	"nightgrid/internal/lab"
)

const tftpBlock = 1468

func (b bench) tftp() {
	room, done := b.room()
	defer done()
	clients := get(room.AddHost())
	must(room.StartHead(b.ctx, lab.Alone, lab.OwnNetwork("--enrol", "1h")...), room.Connect(clients, lab.Switch, nil, netip.Prefix{}))
	get(room.Start(part("bare-tftp")))
	var ack *dhcpv4.DHCPv4
	must(clients.Do(func() error {
		client := get(nclient4.New(lab.Switch, nclient4.WithTimeout(time.Second)))
		ack = get(client.Request(b.ctx, dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00007")))).ACK
		return client.Close()
	}), clients.AddAddress(lab.Switch, netip.MustParsePrefix(ack.YourIPAddr.String()+"/24")))
	var rates [2][]float64
	for round := range 10 {
		var printed bytes.Buffer
		cmd := part("tftp-clients", lab.HeadAddress+[]string{":69", ":6969"}[round%2], ack.BootFileName)
		cmd.Stdout, cmd.Stderr = &printed, os.Stderr
		get(clients.Start(cmd)).Wait()
		rates[round%2] = append(rates[round%2], get(strconv.ParseFloat(printed.String(), 64)))
	}
	heading("TFTP", "Bare pin/tftp")
	ratio("60 clients", "MB/s", median(rates[0]), median(rates[1]), "0.9 x")
}

func serveBareTFTP([]string) {
	shim := get(os.ReadFile(get(images.DefaultCache().Open(images.AMD64)).Path(images.Shim)))
	server := tftp.NewServer(func(_ string, to io.ReaderFrom) error {
		_, err := to.ReadFrom(bytes.NewReader(shim))
		return err
	}, nil)
	server.SetBlockSize(tftpBlock)
	must(server.ListenAndServe(lab.HeadAddress + ":6969"))
}

func fetchTFTP(args []string) {
	var total atomic.Int64
	var clients sync.WaitGroup
	started := time.Now()
	for range 60 {
		clients.Go(func() {
			client := get(tftp.NewClient(args[0]))
			client.SetBlockSize(tftpBlock)
			for range 3 {
				total.Add(get(get(client.Receive(args[1], "octet")).WriteTo(io.Discard)))
			}
		})
	}
	clients.Wait()
	fmt.Print(float64(total.Load()) / 1e6 / time.Since(started).Seconds())
}
