package main

import "os"

func (b bench) backup() {
	room, done := b.room()
	defer done()
	must(room.StartHead(b.ctx, ""), os.Mkdir(room.Path("work"), 0o755))
	s := b.ours(room)
	seconds := func(line string) float64 {
		s.shell("sync")
		_, took := s.shell(line)
		return took.Seconds()
	}
	token, _ := s.shell("$NG token add bench")
	heading("From another machine, on loopback", "On the socket")
	ratio("Submit commands in a row", "/s", 200/seconds("export NIGHTGRID_TOKEN="+token+"; "+repeat(200, s.submit)), 200/seconds(repeat(200, s.submit)), "")
	b.submitByAPI(s, pending, fromAShell())
	ratio("Listing 50,000 pending jobs", "ms", s.milliseconds("NIGHTGRID_TOKEN="+token+" "+s.list), s.milliseconds(s.list), "")

	s.shell("mkdir tree; head -c 500M /dev/urandom > tree/noise; $NG image add noise tree; rm -r tree")
	heading("Those jobs, and an image of 500 MiB", "tar and zstd")
	ratio("Backup", "s", seconds("$NG head backup ours"), seconds("tar -C "+room.State()+" -c private | zstd -1 > theirs; sync theirs"), "")
	must(room.Head.Stop())
	ratio("Restore", "s", seconds("$NG head restore ours --yes --state restored --config restored.toml"), seconds("zstd -dc theirs | tar -x; sync -f ."), "")
}
