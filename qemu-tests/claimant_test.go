package qemutests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
)

const (
	standInName    = "pc"
	standInCard    = "52:54:00:00:00:01"
	standInAddress = "10.77.0.11"
	standInConfig  = "[[room]]\nname = 'lab'\nalways_free = true\n" + lab.Alone
)

// standIn takes a PC's boot one step at a time, with no virtual machine.
type standIn struct {
	labtest.Room
	root labtest.User
	host *lab.Host
}

func newStandIn(t *testing.T) standIn {
	t.Helper()
	r := newRoom(t)
	r.Serve(standInConfig, lab.OwnNetwork()...)
	r.Root().Run("node", "approve", standInCard, "--name", standInName, "--address", standInAddress)
	return standIn{r, r.Root(), r.Machine(standInCard, standInAddress+"/24")}
}

// call asks for a boot file, as firmware does.
func (s standIn) call() {
	s.T.Helper()
	s.Must(s.host.Do(func() error {
		client, err := nclient4.New(lab.Switch, nclient4.WithTimeout(500*time.Millisecond), nclient4.WithRetry(5))
		if err != nil {
			return err
		}
		defer client.Close()
		_, err = client.DiscoverOffer(s.Context(),
			dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient:Arch:00000:UNDI:002001")), dhcpv4.WithOption(dhcpv4.OptClientArch(iana.INTEL_X86PC)))
		return err
	}))
}

// download is a bash script that prints the head's reply to a request for the initramfs.
const download = `exec 3<> /dev/tcp/` + lab.HeadAddress + `/7170; printf 'GET /boot/` + standInCard + `/initramfs HTTP/1.0\r\n\r\n' >&3; cat <&3`

// fetch gives the status of a request for the initramfs, and the token in that, if any.
func (s standIn) fetch() (status, token string) {
	s.T.Helper()
	var reply []byte
	s.Must(s.host.Do(func() (err error) {
		reply, err = exec.CommandContext(s.Context(), "bash", "-c", download).Output()
		return err
	}))
	header, initramfs, _ := strings.Cut(string(reply), "\r\n\r\n")
	s.root.Write("initramfs", initramfs)
	return strings.Fields(header)[1], regexp.MustCompile(`ng1\.[\w-]{40,}`).FindString(initramfs)
}

func (s standIn) token() string {
	s.T.Helper()
	s.call()
	status, token := s.fetch()
	if token == "" {
		s.T.Fatalf("the initramfs came with status %s and no token", status)
	}
	return token
}

// join boots as far as a running agent.
func (s standIn) join() *lab.Process {
	s.T.Helper()
	agent, err := s.host.StartLogged(s.Command("agent", "--join", s.token(), "--no-limits"), s.Path("agent.log"))
	s.Must(err)
	_, err = s.AwaitNode(s.Context(), standInName, api.Ready, api.Busy)
	s.Must(err)
	return agent
}

func (s standIn) enrolment(token string) link.Enrolment {
	s.T.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.Must(err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	s.Must(err)
	return link.Enrolment{Version: link.Version, Token: token, PublicKey: public}
}

func (s standIn) offer(enrolment link.Enrolment) link.Answer {
	s.T.Helper()
	token, err := link.ParseToken(enrolment.Token)
	s.Must(err)
	var conn net.Conn
	// Not Dial, whose goroutines would leave the host's namespace.
	s.Must(s.host.Do(func() (err error) { conn, err = link.DialKey(s.Context(), token.Addresses[0], token.Head); return err }))
	defer conn.Close()
	answer, err := link.Ask(conn, enrolment)
	if answer.Refusal == "" {
		s.Must(err)
	}
	return answer
}

// findings are the codes of what doctor says about the PC.
func (s standIn) findings() string {
	s.T.Helper()
	findings, err := s.Client.Doctor(s.Context())
	s.Must(err)
	var codes []string
	for _, finding := range findings {
		if finding.Subject == standInName && finding.Severity == api.Problem {
			codes = append(codes, finding.Code)
		}
	}
	return strings.Join(codes, " ")
}

func TestASecondClaimantToALiveNodeIsRefused(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	agent, alice := s.join(), s.AddUser("alice")
	id := alice.Submit("sh", "-c", "echo up; until [ -e done ]; do sleep 0.2; done")
	alice.UntilPrinted(id, "up")

	// This claimant is quick enough to get a ticket between two heartbeats.
	var token string
	s.Until("a ticket", func() bool { s.call(); _, token = s.fetch(); return token != "" })
	s.Contains(s.offer(s.enrolment(token)).Refusal, "while that node was running")
	// These are not, and are more than may fail in a row.
	for range 3 {
		s.call()
		s.Until("a ticket to be refused", func() bool { status, _ := s.fetch(); return status == "403" })
	}
	labtest.Equal(s.Room, "doctor's findings", s.findings(), "second-claimant")
	s.Contains(s.root.Run("node", "log", standInName), "a second machine booted as pc")
	s.Contains(s.Log("head"), "refused a claimant")
	alice.Write("done", "")
	end := alice.Wait(id)
	labtest.Equal(s.Room, "the real node's job", fmt.Sprint(end.State, " ", end.Attempts), fmt.Sprint(job.Completed, " ", 1))

	// A reset leaves the old connection open. Firmware takes longer than this.
	s.root.Run("node", "resume", standInName)
	s.Must(s.host.Do(func() error { return exec.CommandContext(s.Context(), "/usr/sbin/nft", silenceAgent).Run() }))
	agent.Kill()
	<-time.After(link.Heartbeat * 5 / 2)
	s.Must(s.host.Do(func() error { return exec.CommandContext(s.Context(), "/usr/sbin/nft", "flush ruleset").Run() }))
	enrolment := s.enrolment(s.token())
	labtest.Equal(s.Room, "the refusal after a reset", s.offer(enrolment).Refusal, "")
	labtest.Equal(s.Room, "the refusal of the same enrolment again", s.offer(enrolment).Refusal, "")
	s.Contains(s.offer(s.enrolment(enrolment.Token)).Refusal, "used already")
	labtest.Equal(s.Room, "doctor's findings after a reset", s.findings(), "")
}

// silenceAgent keeps a dying agent from saying farewell.
const silenceAgent = "table ip wall { chain out { type filter hook output priority 0; tcp dport 7170 drop; }; }"

func TestNoBootTokenInDesktopMode(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	// More boots than may fail in a row.
	for range 4 {
		early := s.token()
		s.root.Run("room", "set", "lab", "desktop", "--for", "1h")
		status, token := s.fetch()
		labtest.Equal(s.Room, "the initramfs's status and token", status+token, "200")
		answer := s.offer(s.enrolment(early))
		labtest.Equal(s.Room, "whether an earlier token's holder is sent to its disk", answer.Desktop && answer.Certificate == nil, true)
		s.root.Run("room", "set", "lab", "grid", "--for", "1h")
	}
	labtest.Equal(s.Room, "doctor's findings", s.findings(), "")
	s.join()
}

func TestPromise7AJobCannotEnrol(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	s.join()
	const asFirmware = `from socket import *
for name, attempt in ("port", lambda: socket(AF_INET, SOCK_DGRAM).bind(("", 68))), ("raw", lambda: socket(AF_PACKET, SOCK_RAW)):
    try: attempt()
    except PermissionError: print("no", name)`
	labtest.Equal(s.Room, "what root's job may do of firmware's", s.root.Run("run", "python3", "-c", asFirmware), "no port\nno raw\n")
	s.Contains(s.root.Run("run", "bash", "-c", download+" | head -1"), "403")
}
