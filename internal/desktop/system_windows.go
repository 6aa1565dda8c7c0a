package desktop

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// Local is Windows.
type Local struct{}

// Sessions lists every terminal session, and asks each for its user.
func (Local) Sessions(context.Context) (int, error) {
	var list *windows.WTS_SESSION_INFO
	var count uint32
	if err := windows.WTSEnumerateSessions(0, 0, 1, &list, &count); err != nil {
		return 0, err
	}
	defer windows.WTSFreeMemory(uintptr(unsafe.Pointer(list)))
	var sessions []windowsSession
	for _, info := range unsafe.Slice(list, count) {
		const userName = 5
		var name *uint16
		var size uint32
		ok, _, _ := windows.NewLazySystemDLL("wtsapi32.dll").NewProc("WTSQuerySessionInformationW").Call(
			0, uintptr(info.SessionID), userName, uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)))
		sessions = append(sessions, windowsSession{ID: info.SessionID, State: info.State, User: windows.UTF16PtrToString(name), Unread: ok == 0})
		windows.WTSFreeMemory(uintptr(unsafe.Pointer(name)))
	}
	return countWindows(sessions), nil
}

// Updating lists the running programs.
func (Local) Updating(context.Context) (bool, error) {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return false, err
	}
	defer windows.CloseHandle(snapshot) //nolint:errcheck // nothing was written
	var programs []string
	entry := windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err = windows.Process32First(snapshot, &entry); err == nil; err = windows.Process32Next(snapshot, &entry) {
		programs = append(programs, windows.UTF16ToString(entry.ExeFile[:]))
	}
	if errors.Is(err, windows.ERROR_NO_MORE_FILES) {
		err = nil
	}
	return windowsUpdating(programs), err
}

func enable(privilege string) error {
	var token windows.Token
	if err := windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ADJUST_PRIVILEGES, &token); err != nil {
		return err
	}
	defer token.Close()
	wanted := windows.Tokenprivileges{PrivilegeCount: 1, Privileges: [1]windows.LUIDAndAttributes{{Attributes: windows.SE_PRIVILEGE_ENABLED}}}
	if err := windows.LookupPrivilegeValue(nil, windows.StringToUTF16Ptr(privilege), &wanted.Privileges[0].Luid); err != nil {
		return err
	}
	return windows.AdjustTokenPrivileges(token, false, &wanted, 0, nil, nil)
}

// firmware calls a function that takes a variable and a buffer, and gives zero if it fails.
func firmware(function, name string, buffer []byte) (uintptr, error) {
	if err := enable("SeSystemEnvironmentPrivilege"); err != nil {
		return 0, err
	}
	result, _, err := windows.NewLazySystemDLL("kernel32.dll").NewProc(function).Call(
		uintptr(unsafe.Pointer(windows.StringToUTF16Ptr(name))), uintptr(unsafe.Pointer(windows.StringToUTF16Ptr("{"+globalVariables+"}"))),
		uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)))
	if result != 0 {
		err = nil
	}
	return result, err
}

// ReadVariable fails under BIOS.
func (Local) ReadVariable(name string) ([]byte, error) {
	buffer := make([]byte, 1<<16)
	size, err := firmware("GetFirmwareEnvironmentVariableW", name, buffer)
	return buffer[:size], err
}

// WriteVariable writes or deletes one.
func (Local) WriteVariable(name string, value []byte) error {
	_, err := firmware("SetFirmwareEnvironmentVariableW", name, value)
	return err
}

// Restart fails if anyone has logged in after all, since it forces nobody off.
func (Local) Restart(context.Context) error {
	if err := enable("SeShutdownPrivilege"); err != nil {
		return err
	}
	const restart = 4
	code, _, _ := windows.NewLazySystemDLL("advapi32.dll").NewProc("InitiateShutdownW").Call(
		0, 0, 0, restart, windows.SHTDN_REASON_FLAG_PLANNED|windows.SHTDN_REASON_MAJOR_APPLICATION|windows.SHTDN_REASON_MINOR_MAINTENANCE)
	if code != 0 {
		return windows.Errno(code)
	}
	return nil
}

type handler struct{ *Service }

func (h handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (bool, uint32) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go h.Run(ctx)
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
	for request := range requests {
		if request.Cmd != svc.Interrogate {
			break
		}
		status <- request.CurrentStatus
	}
	return false, 0
}

// Serve runs the service until it is stopped.
func Serve(s *Service) error {
	if isService, err := svc.IsWindowsService(); err != nil || !isService {
		s.Run(context.Background())
		return err
	}
	return svc.Run(serviceName, handler{s})
}

func installed() string {
	return filepath.Join(os.Getenv("ProgramFiles"), "Nightgrid", serviceName+".exe")
}

// Install copies the program, and has it run with args from now on.
func Install(ctx context.Context, program []byte, args []string) error {
	_ = Uninstall(ctx) // there may be none yet
	if err := errors.Join(os.MkdirAll(filepath.Dir(installed()), 0o755), os.WriteFile(installed(), program, 0o755)); err != nil {
		return err
	}
	manager, err := mgr.Connect()
	if err != nil {
		return err
	}
	defer manager.Disconnect() //nolint:errcheck // the work is done
	service, err := manager.CreateService(serviceName, installed(), mgr.Config{DisplayName: "Nightgrid desktop", Description: description, StartType: mgr.StartAutomatic}, args...)
	if err != nil {
		return err
	}
	defer service.Close()
	return errors.Join(service.SetRecoveryActions([]mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: time.Minute}}, 0), service.Start())
}

// Uninstall undoes Install.
func Uninstall(context.Context) error {
	manager, err := mgr.Connect()
	if err != nil {
		return err
	}
	defer manager.Disconnect() //nolint:errcheck // the work is done
	service, err := manager.OpenService(serviceName)
	if err != nil {
		return err
	}
	defer service.Close()
	_, _ = service.Control(svc.Stop) // it may not be running
	// Its file is locked until it has ended.
	for tries := 0; os.RemoveAll(installed()) != nil && tries < 100; tries++ {
		time.Sleep(100 * time.Millisecond)
	}
	return service.Delete()
}
