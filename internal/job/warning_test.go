package job

import "testing"

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"USR1@60": "USR1@60", "sigusr2": "USR2@60", "15 @ 2m": "TERM@120", "B:SIGINT@90": "INT@90", "R:B:10@00:05:00": "USR1@300",
		"": "", "KILL@5": "", "19": "", "0": "", "-1": "", "64": "", "USR3": "", "USR1@": "", "USR1@0": "", "USR1@-5": "", "USR1@13h": "", "-": "",
	} {
		if got, err := ParseWarning(text); got.String() != want || (err == nil) != (want != "") {
			t.Errorf("ParseWarning(%q) = %v, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzWarnings(f *testing.F) {
	f.Add("B:USR1@60")
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := ParseWarning(text); err == nil {
			if again, err := ParseWarning(w.String()); err != nil || again.String() != w.String() {
				t.Errorf("%q is %v, and that is %v, %v", text, w, again, err)
			}
		}
	})
}
