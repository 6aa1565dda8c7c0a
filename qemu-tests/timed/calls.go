package timed

import "strings"

// call has curl time a route, with {job} standing for $job and so on. More is its query, and then curl's options.
func call(route, before, more, after string) Case {
	return Case{Name: route, Before: before, Line: "call " + strings.NewReplacer("{", "${").Replace(route) + more, After: after}
}

// Calls are named as in docs/openapi.json.
func Calls() []Case {
	const (
		waiting, running, held = "job=$WAITING", "job=$RUNNING", "job=$(held)"
		cancel                 = "nightgrid cancel $job"
		node, room             = "node=node", "room=lab-1"
		upload, abandon        = `upload=$(answer POST /v1/uploads id -d '{"name": "sent"}')`, "call DELETE /v1/uploads/$upload"
		chunks                 = " --data-binary @chunks.cbor"
		empty                  = " -d {}"
	)
	remove := call("DELETE /v1/heads/{name}", "join_head; name=second", "", "stop")
	promote := call("POST /v1/heads/promotion", "lose_majority", empty, `await "nightgrid head list | grep leading"`)
	remove.Once, promote.Once, promote.EndsTheSite = true, true, true
	return []Case{
		call("GET /v1/backup", "", "", ""),
		call("GET /v1/caller", "", "", ""),
		call("POST /v1/clock", "", empty, ""),
		call("GET /v1/doctor", "", "?quick=true", ""),
		call("GET /v1/heads", "", "", ""),
		remove,
		promote,
		call("POST /v1/heads/tokens", "", empty, ""),
		call("GET /v1/history", "", "", ""),
		call("GET /v1/images", "", "", ""),
		call("DELETE /v1/images/{image}", "image=tree; nightgrid image add tree tree", "", ""),
		call("POST /v1/images/{image}/rollback", "image=school", empty, ""),
		call("POST /v1/inventory", "inventory 2$n > inventory.csv; as_json < inventory.csv > inventory.json", " -d @inventory.json", "nightgrid node forget $(cut -d, -f1 inventory.csv)"),
		call("GET /v1/jobs", "", "", ""),
		call("POST /v1/jobs", "", ` -d '{"command": ["true"], "dir": "/", "room": "lab-1"}'`, ""),
		call("GET /v1/jobs/{job}", waiting, "", ""),
		call("GET /v1/jobs/{job}/allocation", running, "", ""),
		call("POST /v1/jobs/{job}/cancel", held, empty, ""),
		call("POST /v1/jobs/{job}/hold", held+"; nightgrid release $job", empty, cancel),
		call("PUT /v1/jobs/{job}/input", `job=$(answer POST /v1/jobs id -d '{"command": ["cat"], "dir": "/", "room": "lab-1", "stdin": true, "attached": true}')`, "?offset=0 --data-binary @input", cancel),
		call("GET /v1/jobs/{job}/output", "job=$TALKATIVE", "", ""),
		call("DELETE /v1/jobs/{job}/output", "job=$(talk)", "", ""),
		call("POST /v1/jobs/{job}/release", held, empty, cancel),
		call("POST /v1/jobs/{job}/requeue", "job=$(started)", empty, cancel),
		call("POST /v1/jobs/{job}/retry", held+"; "+cancel, empty, cancel),
		call("POST /v1/jobs/{job}/signal", running, ` -d '{"number": 28, "to": "all"}'`, ""),
		{Name: "POST /v1/jobs/{job}/steps/{step}", Before: "job=$(started)", Line: `upgrade "/v1/jobs/$job/steps/timed?attempt=1&node=node"`, After: cancel},
		call("GET /v1/jobs/{job}/why", waiting, "", ""),
		call("GET /v1/logins", "", "", ""),
		call("POST /v1/logins", "", ` -d '{"name": "called'$n'"}'`, ""),
		call("DELETE /v1/logins/{name}", "name=called$n", "", ""),
		call("GET /v1/nights", "", "", ""),
		call("GET /v1/nodes", "", "", ""),
		call("GET /v1/nodes/{node}/log", node, "", ""),
		call("GET /v1/nodes/{node}/trend", node, "", ""),
		call("POST /v1/nodes/{node}/{action}", "node=pc-1 action=drain", empty, "nightgrid node resume pc-1"),
		call("GET /v1/queue", "", "", ""),
		call("GET /v1/rooms", "", "", ""),
		call("GET /v1/rooms/{room}", room, "", ""),
		call("POST /v1/rooms/{room}", "room=empty", ` -d '{"mode": "desktop"}'`, "nightgrid room set empty auto"),
		call("POST /v1/rooms/{room}/desktop", "room=empty", ` -d '{"seconds": 3600}'`, "nightgrid room set empty auto"),
		call("GET /v1/rooms/{room}/lessons", room, "", ""),
		call("GET /v1/rooms/{room}/week", room, "", ""),
		call("GET /v1/tasks", "", "", ""),
		call("POST /v1/tokens", "", empty, ""),
		call("POST /v1/uploads", "", ` -d '{"name": "sent"}'`, `call DELETE /v1/uploads/$(field id)`),
		call("PUT /v1/uploads/{upload}", upload, chunks, abandon),
		call("POST /v1/uploads/{upload}", upload+"; call PUT /v1/uploads/$upload"+chunks, " -d @commit.json", "nightgrid image remove sent"),
		call("DELETE /v1/uploads/{upload}", upload+"; call PUT /v1/uploads/$upload"+chunks, "", ""),
		call("GET /v1/usage", "", "", ""),
	}
}
