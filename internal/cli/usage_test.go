package cli

import (
	"testing"

	"nightgrid/internal/api"
)

func TestANameIsNoFormulaInASheet(t *testing.T) {
	for name, want := range map[string]string{"alice": "alice", "=1+1": "'=1+1", "@sum": "'@sum", "a-b": "a-b"} {
		if got := usageSheet([]api.Usage{{User: name}})[1][0]; got != want {
			t.Errorf("the user %q is written as %q, want %q", name, got, want)
		}
	}
}
