
# The system's own part has defined join, drain and leave, and named the process that each of its jobs has.
busy() {
	for process in /proc/[0-9]*; do
		if read -r name < "$process/comm" && [ "$name" = "$shepherd" ]; then return 0; fi
	done 2> /dev/null
	return 1
}

order=stay
trap '[ $order = go ] || order=drain' USR1
trap order=go TERM
join
set +e
while [ $order = stay ]; do
	sleep 1 &
	wait $!
	kill -0 "$daemon" 2> /dev/null || { echo "the pool's daemon has ended" >&2; exit 1; }
done
if [ $order = drain ]; then
	(sleep "$patience"; kill $$) &
	drain
	# A job may already be on its way.
	sleep 2 &
	wait $!
fi
while [ $order = drain ] && busy; do sleep 0.5; done
trap '' USR1 TERM
leave
echo "the node is given back"
