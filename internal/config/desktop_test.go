package config

import (
	"strings"
	"testing"
)

func TestDesktopSettingsAsPeopleWriteThem(t *testing.T) {
	for _, test := range []struct{ keyboard, language, want string }{
		{"", "", "us en_US"}, {"DE", "de", "de de_DE"}, {"ch (fr)", "fr-ch", "ch(fr) fr_CH"}, {"gb", "en_GB.UTF-8", "gb en_GB"}, {" br ", "PT_br.utf8", "br pt_BR"},
	} {
		c, err := load(t, "[desktop]\nkeyboard = '"+test.keyboard+"'\nlanguage = '"+test.language+"'\n")
		if err != nil || c.Desktop.Keyboard+" "+c.Desktop.Language != test.want {
			t.Errorf("Load(%q, %q) = %+v, %v; want %s", test.keyboard, test.language, c.Desktop, err, test.want)
		}
	}
	for line, want := range map[string]string{
		"keyboard = 'UK'": `"gb" for Britain`, `keyboard = "de\nXKBOPTIONS=x"`: "not a layout", "language = 'German'": "not a language", "quiet_after = '1s'": "10s or more",
	} {
		if _, err := load(t, "[desktop]\n"+line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%q) = %v, want %q", line, err, want)
		}
	}
}
