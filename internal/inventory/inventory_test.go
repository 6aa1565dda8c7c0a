package inventory

import (
	"fmt"
	"strings"
	"testing"

	"nightgrid/internal/mac"
	"nightgrid/internal/room"
)

func show(text string) (shown string) {
	machines, err := parse(text)
	if err != nil {
		return err.Error()
	}
	for _, m := range machines {
		shown += fmt.Sprintln(m.Name, m.MAC, room.Normal(m.Room))
	}
	return shown
}

func TestAsSpreadsheetsSaveIt(t *testing.T) {
	const want = "pc-1 52:54:00:00:00:0a lab-1\npc-2 52:54:00:00:00:0b lab-1\n"
	for _, text := range []string{
		"name,mac,room\npc-1,52:54:00:00:00:0a,lab-1\npc-2,52:54:00:00:00:0b,lab-1\n",
		"sep=;\r\nInventory, 2027;;\r\n;;\r\nRoom;Owner;MAC address;Computer name\r\nLab 1;M\xfcller;52-54-00-00-00-0A;PC 1\r\n;;;\r\n\"Lab 1\";\"a;b\";5254.0000.000b;PC_2.school.example\r\n",
		"Hostname \t MAC-Address\tLocation\rpc-1\t 52540000000A \tLAB 1\rpc-2\t52:54:0:0:0:b\tlab 1",
		"pc-1,52:54:00:00:00:0a,lab-1\npc-2,52:54:00:00:00:0b,lab-1\n",
	} {
		if got := show(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
	for text, want := range map[string]string{
		"name,mac\na,52:54:00:00:00:01\nb,5.254E+11": `line 3: "5.254E+11" is not a MAC address`,
		"name,mac\n":                      "lists 0 machines",
		"name,serial\na,b":                "no row names the columns",
		"name,mac,mac\na,b,c":             "two columns",
		"mac,room\n525400000001,B\xfcro":  "CSV UTF-8",
		"name,mac\n\"a,52:54:00:00:00:01": "quote",
	} {
		if got := show(text); !strings.Contains(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("title\nname;mac;fixed ip\n\"a\";52:54:00:00:00:01;10.0.0.1")
	f.Fuzz(func(t *testing.T, text string) {
		machines, _ := parse(text)
		for _, m := range machines {
			if _, err := mac.Parse(m.MAC); err != nil && m.MAC != "" || m.Line < 1 {
				t.Errorf("%q lists %+v", text, m)
			}
		}
	})
}
