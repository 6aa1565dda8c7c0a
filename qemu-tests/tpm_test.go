package qemutests

import (
	"strings"
	"testing"

	"github.com/google/go-tpm/legacy/tpm2"
	"github.com/google/go-tpm/tpmutil"
	"github.com/vishvananda/netlink"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
	"nightgrid/internal/link"
	"nightgrid/nodeagent/tpm"
)

func (s standIn) chip(name string) string {
	s.T.Helper()
	socket, err := s.StartTPM(s.Context(), name)
	s.Must(err)
	return socket
}

// signed begins a boot, and has a TPM sign its enrolment.
func (s standIn) signed(chip string) link.Enrolment {
	s.T.Helper()
	enrolment := s.enrolment(s.token())
	var err error
	enrolment.Proof, err = tpm.Prove(chip, enrolment)
	s.Must(err)
	return enrolment
}

func TestAPinnedPCMustProveItsTPM(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	own, other := s.chip("own"), s.chip("other")
	broken := s.signed(other)
	broken.Proof.Signature = nil
	labtest.Equal(s.Room, "the refusal of a broken TPM that was never pinned", s.offer(broken).Refusal, "")
	first := s.signed(own)
	labtest.Equal(s.Room, "the first refusal", s.offer(first).Refusal, "")
	s.KillHead()
	s.Serve(standInConfig, lab.OwnNetwork()...)

	wrong := s.signed(other)
	s.Contains(s.offer(wrong).Refusal, "another TPM", "nightgrid node forget pc")
	genuine := s.signed(own)
	none, otherAgent, otherBoot := s.enrolment(genuine.Token), s.enrolment(genuine.Token), genuine
	otherAgent.Proof = genuine.Proof
	otherBoot.Token = first.Token
	otherBoot.Proof, _ = tpm.Prove(own, otherBoot)
	otherBoot.Token = genuine.Token
	for _, impostor := range []link.Enrolment{none, otherAgent, otherBoot} {
		s.Contains(s.offer(impostor).Refusal, "no working TPM", "nightgrid node forget pc")
	}
	labtest.Equal(s.Room, "doctor's findings", s.findings(), "wrong-tpm")
	s.Contains(s.root.Run("node", "log", standInName), "is pinned", "another TPM")
	s.Contains(s.Log("head"), "another TPM")
	labtest.Equal(s.Room, "the refusal of its own TPM", s.offer(genuine).Refusal, "")

	s.root.Run("node", "forget", standInName)
	s.root.Run("node", "approve", standInCard, "--name", standInName, "--address", standInAddress)
	labtest.Equal(s.Room, "the refusal of a new TPM after forget", s.offer(s.signed(other)).Refusal, "")
}

func TestPromise2TheTPMIsLeftAsFound(t *testing.T) {
	t.Parallel()
	r := newRoom(t)
	chip, err := r.StartTPM(r.Context(), "own")
	r.Must(err)
	device, err := tpmutil.OpenTPM(chip)
	r.Must(err)
	signer := func() link.Fingerprint {
		proof, _ := tpm.Prove(chip, link.Enrolment{})
		return link.Enrolment{Proof: proof}.Signer()
	}
	owner := tpm2.AuthCommand{Session: tpm2.HandlePasswordSession, Attributes: tpm2.AttrContinueSession}
	first := signer()
	labtest.Equal(r, "whether the TPM signed", first != link.Fingerprint{}, true)
	r.Must(tpm2.Clear(device, tpm2.HandleLockout, owner))
	labtest.Equal(r, "its key after it was cleared", signer(), first)
	// With no tries allowed, the TPM is in lockout.
	r.Must(tpm2.DictionaryAttackParameters(device, owner, 0, 1000, 1000))
	labtest.Equal(r, "its key in lockout", signer(), first)
	r.Must(tpm2.DictionaryAttackParameters(device, owner, 3, 1000, 1000), tpm2.HierarchyChangeAuth(device, tpm2.HandleEndorsement, owner, "secret"))
	labtest.Equal(r, "its key behind a password", signer(), link.Fingerprint{})

	failures, _, err := tpm2.GetCapability(device, tpm2.CapabilityTPMProperties, 1, uint32(tpm2.LockoutCounter))
	r.Must(err)
	labtest.Equal[any](r, "the failures that it counted", failures[0], tpm2.TaggedProperty{Tag: tpm2.LockoutCounter})
	for _, kind := range []tpm2.HandleType{tpm2.HandleTypeTransient, tpm2.HandleTypePersistent, tpm2.HandleTypeNVIndex} {
		handles, _, err := tpm2.GetCapability(device, tpm2.CapabilityHandles, 8, uint32(kind)<<24)
		r.Must(err)
		labtest.Equal(r, "the handles left in it", len(handles), 0)
	}
}

// The stand-in does the firmware's part, and a PC boots what it has fetched.
func TestAPCWithATPM(t *testing.T) {
	t.Parallel()
	s := newStandIn(t)
	pc, err := s.AddPC(lab.Model{Firmware: lab.BIOS, Memory: 512 << 20})
	s.Must(err)
	// Only one of the two may answer for the address at a time.
	standInCable := func(set func(netlink.Link) error) {
		s.Must(s.host.Do(func() error { return set(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: lab.Switch}}) }))
	}
	boot := func(withTPM bool) {
		standInCable(netlink.LinkSetDown)
		pc.Extra = []string{"-no-reboot", "-kernel", kitFor(t, images.AMD64).Path(images.Kernel), "-initrd", s.root.Home + "/initramfs", "-append", "quiet console=ttyS0"}
		if withTPM {
			s.Must(pc.FitTPM(s.Context(), "own"))
		}
		s.Must(pc.PowerOn())
	}
	s.token()
	boot(true)
	s.Node(pc, api.Ready)
	s.Contains(s.NodeLog(pc), "is pinned")
	labtest.Equal(s.Room, "the TPMs that root's job sees", s.root.Run("run", "sh", "-c", "ls /sys/class/tpmrm; ls /dev | grep tpm; mknod /tmp/t c 10 224 && echo made; true"), "tpmrm0\n")
	s.root.Run("room", "set", "lab", "desktop", "--for", "1h")
	s.Until("the PC to restart", pc.IsOff)

	// The room goes to desktop mode before the ticket is fetched, and then after.
	standInCable(netlink.LinkSetUp)
	for _, late := range []bool{false, true} {
		s.root.Run("room", "set", "lab", "grid", "--for", "1h")
		s.token()
		s.root.Run("room", "set", "lab", "desktop", "--for", "1h")
		if !late {
			s.fetch()
		}
		boot(false)
		s.Until("the PC to restart", pc.IsOff)
		standInCable(netlink.LinkSetUp)
	}
	labtest.Equal(s.Room, "its restarts", restarts(pc), 3)
	labtest.Equal(s.Room, "whether it stayed to show a failure", strings.Contains(pc.Console(), "restarting in"), false)

	s.root.Run("room", "set", "lab", "grid", "--for", "1h")
	s.Contains(s.offer(s.enrolment(s.token())).Refusal, "no working TPM")
	s.token()
	boot(true)
	s.Node(pc, api.Ready)
}
