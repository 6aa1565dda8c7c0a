package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/lab"
)

// walkIn presses a key on a PC whose only CPU a job keeps busy.
func (b bench) walkIn() {
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, lab.Serial+lab.Alone, lab.OwnNetwork("--enrol", "1h")...))
	var took []float64
	for range boots {
		pc := benchPC(room)
		must(pc.PowerOn())
		get(room.AwaitNode(b.ctx, pc.MAC.String(), api.Ready))
		id := nightgrid(room, "submit", "sh", "-c", "echo busy; sha1sum /dev/zero")
		must(room.Await(b.ctx, "the job", func() bool { return nightgrid(room, "logs", id) == "busy" }))
		pressed := time.Now()
		get(pc.Monitor("sendkey spc"))
		must(room.Await(b.ctx, "the restart", func() bool { return strings.Contains(pc.Console(), "reboot: Restarting system") }))
		took = append(took, time.Since(pressed).Seconds())
		pc.CutPower()
		nightgrid(room, "cancel", id)
	}
	fmt.Printf("\nFrom a key until a computing PC restarts: %.2f s, and %.2f s at worst, with a target of 3 s.\n", median(took), slices.Max(took))
}
