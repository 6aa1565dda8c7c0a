package bootserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const (
	forwarding = "/proc/sys/net/ipv4/ip_forward"
	natTable   = "table ip nightgrid"
)

func nft(ctx context.Context, script string) error {
	cmd := exec.CommandContext(ctx, "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("set up NAT: %w: %s; install nftables, or turn nat off", err, strings.TrimSpace(string(output)))
	}
	return nil
}

// startNAT lets the networks that ask for it out through the head. A head that
// routed nothing before routes nothing else.
func (s *Server) startNAT(ctx context.Context) error {
	var subnets []string
	for _, network := range s.Networks {
		if network.NAT {
			subnets = append(subnets, network.Subnet.String())
		}
	}
	if len(subnets) == 0 {
		return nil
	}
	was, err := os.ReadFile(forwarding)
	if err != nil {
		return err
	}
	// The table outlives a head that is killed, and then remembers the setting.
	if exec.CommandContext(ctx, "nft", "list chain ip nightgrid forward").Run() == nil {
		was = []byte("0\n")
	}
	rooms := "{ " + strings.Join(subnets, ", ") + " }"
	rules := fmt.Sprintf("chain out { type nat hook postrouting priority srcnat; ip saddr %s ip daddr != %[1]s masquerade; }\n", rooms)
	if string(was) == "0\n" {
		rules += fmt.Sprintf("chain forward { type filter hook forward priority filter; policy drop; ip saddr %s accept; ct state established,related accept; }\n", rooms)
	}
	if err := nft(ctx, fmt.Sprintf("%s\ndelete %[1]s\n%[1]s {\n%s}\n", natTable, rules)); err != nil {
		return err
	}
	s.closers = append(s.closers, func() {
		_ = os.WriteFile(forwarding, was, 0o644)
		_ = nft(context.WithoutCancel(ctx), "delete "+natTable)
	})
	return os.WriteFile(forwarding, []byte("1\n"), 0o644)
}
