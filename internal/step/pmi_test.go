package step

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const pmiInit = "cmd=init pmi_version=1 pmi_subversion=1\n"

func threeRanks() (*pmiServer, *[]string) {
	var replies []string
	return newPMIServer([]Place{{Tasks: 2}, {Tasks: 1}}, func(rank int, line string) { replies = append(replies, fmt.Sprint(rank, " ", line)) }), &replies
}

func TestRanksFindOneAnotherAfterTheBarrier(t *testing.T) {
	p, replies := threeRanks()
	p.hear(2, []byte("cmd=put kvsname=k key=card value=port#7$a=b\ncmd=barrier_in\ncmd=barrier_in\n"))
	p.hear(1, []byte("cmd=barrier_in\n"))
	p.hear(0, []byte("cmd=get key=PMI_process_mapping\ncmd=barrier_in\ncmd=get ke"))
	p.hear(0, []byte("y=card\ncmd=get key=none\n"))
	want := []string{
		"2 cmd=put_result rc=0 msg=success\n",
		"0 cmd=get_result rc=0 msg=success value=(vector,(0,1,2),(1,1,1))\n",
		"0 cmd=barrier_out\n", "1 cmd=barrier_out\n", "2 cmd=barrier_out\n",
		"0 cmd=get_result rc=0 msg=success value=port#7$a=b\n",
		"0 cmd=get_result rc=-1 msg=key_not_found value=unknown\n",
	}
	if diff := cmp.Diff(want, *replies); diff != "" || p.failure != nil {
		t.Errorf("the failure is %v, and the replies differ (-want +got):\n%s", p.failure, diff)
	}
}

func TestAProgramThatWouldWaitForEverIsStopped(t *testing.T) {
	for want, events := range map[string]func(*pmiServer){
		"task 0 has ended without": func(p *pmiServer) { p.hear(0, []byte(pmiInit)); p.ended(0, 0) },
		"task 1 has ended without": func(p *pmiServer) { p.ended(1, 127); p.hear(0, []byte(pmiInit)) },
		"MPI_Abort":                func(p *pmiServer) { p.hear(0, []byte("cmd=abort exitcode=3\n")) },
		"PMI-2":                    func(p *pmiServer) { p.hear(0, []byte("cmd=init pmi_version=2\n")) },
		"more than 4096 bytes":     func(p *pmiServer) { p.hear(0, make([]byte, maxPMILine+1)) },
		"<nil>":                    func(p *pmiServer) { p.ended(1, 1) },
	} {
		p, _ := threeRanks()
		if events(p); !strings.Contains(fmt.Sprint(p.failure), want) {
			t.Errorf("the failure = %v, want %q", p.failure, want)
		}
	}
}

// FuzzPMI holds that the replies are single lines, however the requests are cut into pieces.
func FuzzPMI(f *testing.F) {
	f.Add([]byte(pmiInit+"cmd=get_maxes\ncmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n"), uint8(7))
	f.Add([]byte("mcmd=spawn\ncmd=abort exitcode=-1\n= ==\r\n"), uint8(0))
	f.Fuzz(func(t *testing.T, requests []byte, piece uint8) {
		requests = requests[:min(len(requests), maxPMILine)]
		whole, want := threeRanks()
		cut, got := threeRanks()
		cut.name = whole.name
		for rank := range whole.ranks {
			whole.hear(rank, requests)
			for rest := requests; len(rest) > 0; rest = rest[min(len(rest), int(piece)+1):] {
				cut.hear(rank, rest[:min(len(rest), int(piece)+1)])
			}
		}
		if diff := cmp.Diff(*want, *got); diff != "" || whole.status != cut.status || (whole.failure == nil) != (whole.status == 0) {
			t.Fatalf("the statuses are %d and %d, the failure is %v, and the replies differ (-whole +cut):\n%s", whole.status, cut.status, whole.failure, diff)
		}
		for _, reply := range *got {
			if strings.Index(reply, "\n") != len(reply)-1 {
				t.Fatalf("the reply %q is not one line", reply)
			}
		}
	})
}
