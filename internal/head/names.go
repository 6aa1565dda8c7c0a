package head

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/wire"
)

const (
	maxDNSMessage  = 4096
	serverPatience = 2 * time.Second
)

// resolverSettings gives the values of one keyword of the head's resolv.conf.
func resolverSettings(keyword string) (values []string) {
	content, _ := os.ReadFile("/etc/resolv.conf")
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == keyword {
			values = append(values, fields[1:]...)
		}
	}
	return values
}

// serveName answers one DNS query from a job: about a node by itself, and
// about anything else as the head's own name servers do.
func (h *Head) serveName(ctx context.Context, stream net.Conn) {
	_ = stream.SetReadDeadline(time.Now().Add(serverPatience))
	_, packet, err := wire.ReceiveAtMost[struct{}](stream, maxDNSMessage+1)
	var query dnsmessage.Message
	if err != nil || query.Unpack(packet) != nil || len(query.Questions) != 1 {
		return
	}
	question := query.Questions[0]
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, RecursionDesired: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	name := job.NodeName(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")))
	address := h.roster.presence(name).address
	h.journal.View(func(state *journal.State) { address = cmp.Or(address, state.Leases[state.Machines[name].MAC].Address) })
	switch {
	case !address.IsValid():
		if answer := forward(ctx, packet); answer != nil {
			_ = wire.Send(stream, struct{}{}, answer)
			return
		}
		reply.RCode = dnsmessage.RCodeServerFailure
	case question.Type == dnsmessage.TypeA && address.Is4():
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 60},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	if answer, err := reply.Pack(); err == nil {
		_ = wire.Send(stream, struct{}{}, answer)
	}
}

// forward returns the first name server's answer, or nil.
func forward(ctx context.Context, query []byte) []byte {
	for _, server := range resolverSettings("nameserver") {
		address, err := netip.ParseAddr(server)
		if err != nil {
			continue
		}
		conn, err := new(net.Dialer).DialContext(ctx, "udp", netip.AddrPortFrom(address, 53).String())
		if err != nil {
			continue
		}
		answer := make([]byte, maxDNSMessage)
		_ = conn.SetDeadline(time.Now().Add(serverPatience))
		_, _ = conn.Write(query) // the read then fails too
		size, err := conn.Read(answer)
		if conn.Close(); err == nil {
			return answer[:size]
		}
	}
	return nil
}

// withoutName takes a machine's own name out of its hosts file. A resolver would prefer its loopback address to any other.
func withoutName(hosts, name string) string {
	var kept strings.Builder
	for line := range strings.Lines(hosts) {
		fields := strings.Fields(line)
		if name == "localhost" || !slices.Contains(fields, name) {
			kept.WriteString(line)
		} else if fields = slices.DeleteFunc(fields, func(field string) bool { return field == name }); len(fields) > 1 {
			kept.WriteString(strings.Join(fields, " ") + "\n")
		}
	}
	return kept.String()
}
