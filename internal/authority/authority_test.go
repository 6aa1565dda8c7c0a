package authority

import (
	"path/filepath"
	"testing"
	"time"
)

func open(t testing.TB, dir string) *Authority {
	t.Helper()
	a, err := Open(filepath.Join(dir, "key"))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestATokenHoldsOnlyAtItsHeadAndInItsTime(t *testing.T) {
	dir, claim := t.TempDir(), Claim{Machine: "pc", Expires: 1000}
	token, _ := open(t, dir).Token(claim, "127.0.0.1:1")
	if got, err := open(t, dir).Check(token[:20]+"\r\n "+token[20:], time.Unix(1000, 0)); err != nil || got != claim {
		t.Errorf("after a restart, Check = %v, %v; want %v", got, err, claim)
	}
	if _, err := open(t, dir).Check(token, time.Unix(1001, 0)); err == nil {
		t.Error("an expired token passed")
	}
	if _, err := open(t, t.TempDir()).Check(token, time.Unix(0, 0)); err == nil {
		t.Error("another head's token passed")
	}
}

func FuzzCheck(f *testing.F) {
	a, claim := open(f, f.TempDir()), Claim{Machine: "pc", Expires: 1000}
	token, _ := a.Token(claim, "127.0.0.1:1")
	f.Add(token)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := a.Check(text, time.Unix(0, 0)); err == nil && got != claim {
			t.Errorf("%q passed with the claim %v", text, got)
		}
	})
}
