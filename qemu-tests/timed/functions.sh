await() {
	local end=$((SECONDS + 30))
	until eval "$1" > /dev/null 2>&1; do
		((SECONDS < end)) || { echo "gave up waiting for: $1" >&2; exit 1; }
		sleep 0.01
	done
}

# stop ends what was last started in the background.
stop() {
	kill $! 2> /dev/null || true
	wait $! || true
}

# Each of these prints a new job's id.
held() { nightgrid submit --hold --room lab-1 --array 1-$((100 * SIZE)) true; }
talk() {
	local job=$(nightgrid submit --room spare seq $((150000 * SIZE)))
	nightgrid wait $job && echo $job
}
started() {
	local job=$(nightgrid submit --room spare sh -c 'echo up; exec sleep 1d')
	await "nightgrid logs $job | grep up" && echo $job
}

# inventory lists a site's worth of machines, whose addresses have the given byte in common.
inventory() {
	for ((pc = 0; pc < 40 * SIZE; pc++)); do printf 'listed-%s-%d,02:%s:00:00:%02x:%02x\n' $1 $pc $1 $((pc / 256)) $((pc % 256)); done
}
as_json() { sed 's/\(.*\),\(.*\)/{"name": "\1", "mac": "\2"}/' | paste -sd, | sed 's/.*/[&]/'; }

join_head() {
	rm -rf second
	nightgrid serve --state second --config /dev/null --listen 127.0.0.1:7171 --name second --witness --join $(nightgrid head token) &
	await "nightgrid head list | grep second.*following.*yes"
}
lose_majority() {
	join_head
	kill -9 $!
	await "nightgrid head list | grep alone"
}

# call and upgrade leave in $took the seconds without the client's own start.
call() {
	took=$(curl -sS --fail-with-body -o reply -w '%{time_total}' --unix-socket "$NIGHTGRID_STATE/head.sock" -X "$1" "http://head$2" "${@:3}") ||
		{ cat reply >&2; return 1; }
}
upgrade() {
	took=$(python3 -c '
import os, socket, sys, time
began, head = time.perf_counter(), socket.socket(socket.AF_UNIX)
head.connect(os.environ["NIGHTGRID_STATE"] + "/head.sock")
head.sendall(f"POST {sys.argv[1]} HTTP/1.1\r\nHost: head\r\nConnection: Upgrade\r\nUpgrade: nightgrid-step\r\n\r\n".encode())
reply = head.recv(1000)
assert reply.startswith(b"HTTP/1.1 101"), reply
print(time.perf_counter() - began)' "$1")
}
field() { python3 -c 'import json, sys; print(json.load(open("reply"))[sys.argv[1]])' "$1"; }
answer() { call "$1" "$2" "${@:4}" && field "$3"; }
