// Package loginscreen sets up a desktop's systemd, LightDM and PAM to run beneath the agent.
//
// The head sends these files at each start of a desktop, so they follow the
// release and the config, whenever and however the image was made.
package loginscreen

import (
	"fmt"
	"slices"
	"strings"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
)

// Guest is the name under which anyone can log in, where a room allows it.
const Guest = "guest"

const (
	// theAgents would take over what belongs to the agent: network, clock, power, consoles and disks.
	theAgents = `NetworkManager.service NetworkManager-wait-online.service networking.service systemd-networkd.service systemd-networkd.socket
		connman.service dhcpcd.service ModemManager.service wpa_supplicant.service systemd-resolved.service
		systemd-timesyncd.service chrony.service ntpsec.service openntpd.service
		sleep.target suspend.target hibernate.target hybrid-sleep.target suspend-then-hibernate.target
		getty.target getty@.service autovt@.service console-getty.service systemd-modules-load.service modprobe@.service systemd-remount-fs.service`
	// needless would only slow the start of a system that is thrown away.
	needless = `ldconfig.service systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-sysusers.service systemd-update-done.service
		systemd-firstboot.service systemd-journal-flush.service systemd-machine-id-commit.service systemd-tmpfiles-setup-dev-early.service
		keyboard-setup.service console-setup.service e2scrub_reap.service dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount
		sys-kernel-config.mount sys-fs-fuse-connections.mount timers.target unattended-upgrades.service graphical.target.wants/udisks2.service`
)

// An X server's abstract socket could be reached from a job.
const lightDM = `[LightDM]
logind-check-graphical=false
user-authority-in-system-dir=true
[Seat:*]
xserver-command=X -nolisten local
greeter-hide-users=true
allow-guest=false
allow-user-switching=false
autologin-user=
greeter-setup-script=%[1]s %[2]s
session-setup-script=%[1]s %[3]s
session-cleanup-script=%[1]s %[4]s
`

const pam = `auth requisite pam_exec.so quiet stdout expose_authtok %s %s
auth required pam_permit.so
`

// With no LightDM there is no way in, so the agent starts afresh.
const withoutLightDM = `[Unit]
StartLimitIntervalSec=infinity
StartLimitBurst=1
StartLimitAction=exit-force
[Service]
Restart=always
`

// The login screen needs no sound server, nor the rest of a user's services.
const onlyForPeople = "[Service]\nExecCondition=/usr/bin/test %i -ge 1000\n"

// A kernel may have a driver for internal disks built in, as a Pi's has for its card.
const onlyUSBDisks = `SUBSYSTEM=="block", SUBSYSTEMS=="usb", GOTO="end"
SUBSYSTEM=="block", ENV{UDISKS_IGNORE}="1", ENV{UDISKS_SYSTEM}="1"
LABEL="end"
`

// Furnish gives what a node lays over the desktop's image.
func Furnish(desktop link.Desktop) link.Furniture {
	layout, variant, _ := strings.Cut(strings.TrimSuffix(desktop.Keyboard, ")"), "(")
	locale := "LANG=" + desktop.Language + ".UTF-8\n"
	f := link.Furniture{Desktop: desktop, Links: map[string]string{"/etc/localtime": "/usr/share/zoneinfo/" + desktop.Zone}, Files: map[string]string{
		"/etc/lightdm/lightdm.conf":                              fmt.Sprintf(lightDM, link.HookPath, link.Greeted, link.Opened, link.Closed),
		"/etc/lightdm/lightdm-gtk-greeter.conf.d/nightgrid.conf": greeter(desktop.Guests),
		"/etc/systemd/system/lightdm.service.d/nightgrid.conf":   withoutLightDM,
		"/etc/systemd/system/user@.service.d/nightgrid.conf":     onlyForPeople,
		"/etc/systemd/sleep.conf.d/nightgrid.conf":               "[Sleep]\nAllowSuspend=no\nAllowHibernation=no\n",
		"/etc/udev/rules.d/99-nightgrid.rules":                   onlyUSBDisks,
		"/etc/pam.d/common-auth":                                 fmt.Sprintf(pam, link.HookPath, link.Authenticating),
		"/etc/default/keyboard":                                  fmt.Sprintf("XKBMODEL=pc105\nXKBLAYOUT=%s\nXKBVARIANT=%s\n", layout, variant),
		"/etc/default/locale":                                    locale,
		"/etc/locale.conf":                                       locale,
		"/etc/machine-id":                                        "",
		"/etc/fstab":                                             "",
	}}
	for unit := range strings.FieldsSeq(theAgents + " " + needless) {
		f.Links["/etc/systemd/system/"+unit] = "/dev/null"
	}
	for _, rules := range []string{"80-drivers", "80-net-setup-link", "75-net-description"} {
		f.Links["/etc/udev/rules.d/"+rules+".rules"] = "/dev/null"
	}
	return f
}

func greeter(guests bool) string {
	hint := ""
	if guests {
		hint = "~~No account? Log in as " + Guest + ", with no password. Nothing is kept.;~spacer;"
	}
	return "[greeter]\nbackground=#1f3a5f\nindicators=~host;~spacer;" + hint + "~a11y;~clock;~power\nclock-format=%H:%M\n"
}

// Need is a file that an image must have for a setting to take effect.
type Need struct{ Setting, File string }

// Needs lists them.
func Needs(desktop link.Desktop) []Need {
	layout, _, _ := strings.Cut(desktop.Keyboard, "(")
	return []Need{
		{"keyboard " + layout, "usr/share/X11/xkb/symbols/" + layout},
		{"language " + desktop.Language, "usr/share/i18n/locales/" + desktop.Language},
	}
}

// Account gives an owner the lines for a desktop's /etc. The desktop goes on
// asking for the name as it was typed, which a directory may spell otherwise.
func Account(owner job.Owner, typed string) job.Owner {
	owner.Passwd, owner.Group = "", fmt.Sprintf("%s:x:%d:\n", owner.Name, owner.GID)
	for _, name := range slices.Compact([]string{owner.Name, typed}) {
		owner.Passwd += fmt.Sprintf("%s:*:%d:%d::%s:/bin/bash\n", name, owner.UID, owner.GID, owner.Home)
	}
	return owner
}
