package head

import (
	"fmt"
	"testing"
	"time"

	"nightgrid/internal/job"
)

func TestOnlyWrongPasswordsUseUpGuesses(t *testing.T) {
	var g guesses
	now := time.Now()
	wrong := func(node job.NodeName, user string, tries int) (allowed int) {
		for range tries {
			if _, ok := g.take(now, node, user); ok {
				allowed++
			}
		}
		return allowed
	}
	for i := range 100 {
		giveBack, allowed := g.take(now, "pc0", "alice")
		if !allowed {
			t.Fatalf("the right password was refused at login %d", i)
		}
		giveBack()
	}
	var each []int
	for i, user := range []string{"alice", "Alice", "ALICE", "alice", "bob"} {
		each = append(each, wrong(job.NodeName(fmt.Sprint("pc", i)), user, 50))
	}
	now = now.Add(15 * time.Second)
	if got, want := fmt.Sprint(each, wrong("pc0", "alice", 50)), "[5 5 5 0 5] 1"; got != want {
		t.Errorf("the guesses at five PCs, and then later, are %s, want %s", got, want)
	}
}
