package lab

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"os"
	"strings"
	"time"
	"unicode"
)

// Screen gives what the PC's display shows, and that as a PNG file's content.
func (pc *PC) Screen() (image.Image, []byte, error) {
	if complaint, err := pc.Monitor("screendump " + pc.file("png") + " -f png"); err != nil || complaint != "" {
		return nil, nil, fmt.Errorf("photograph the screen: %s: %w", complaint, err)
	}
	content, err := os.ReadFile(pc.file("png"))
	if err != nil {
		return nil, nil, err
	}
	picture, err := png.Decode(bytes.NewReader(content))
	return picture, content, err
}

// ShowsLogin reports whether LightDM's light box is in the middle of the screen.
func (pc *PC) ShowsLogin() bool {
	picture, _, err := pc.Screen()
	if err != nil {
		return false
	}
	middle := picture.Bounds().Size().Div(2)
	inBox := func(x, y int) bool { return isLight(picture.At(middle.X+x, middle.Y+y)) }
	return inBox(-160, 75) && inBox(160, -75) && inBox(0, 75) && !inBox(-300, 0) && !inBox(0, 180)
}

// Type presses the keys that give a text on a US keyboard.
func (pc *PC) Type(text string) error {
	// An emulated PC drops keys that come faster.
	const between = 120 * time.Millisecond
	names := map[rune]string{
		' ': "spc", '\n': "ret", '\t': "tab", '/': "slash", '.': "dot", '-': "minus", '<': "shift-comma", '>': "shift-dot", '&': "shift-7", ';': "semicolon",
	}
	for _, letter := range text {
		key := cmp.Or(names[letter], string(letter))
		if unicode.IsUpper(letter) {
			key = "shift-" + strings.ToLower(key)
		}
		if _, err := pc.Monitor("sendkey " + key + " 20"); err != nil {
			return err
		}
		time.Sleep(between)
	}
	return nil
}

// ShowsPanel reports whether Xfce's light bar is at the top of the screen.
func (pc *PC) ShowsPanel() bool {
	picture, _, err := pc.Screen()
	return err == nil && isLight(picture.At(picture.Bounds().Dx()/2, 4)) && !isLight(picture.At(picture.Bounds().Dx()*3/4, 60))
}

// ShowsTerminal reports whether a new terminal's window is in the corner, with a prompt in it.
func (pc *PC) ShowsTerminal() bool {
	picture, _, err := pc.Screen()
	for x := 6; err == nil && x < 100; x++ {
		if isLight(picture.At(600, 68)) && !isLight(picture.At(600, 200)) && isLight(picture.At(x, 92)) && !isLight(picture.At(x+3, 92)) {
			return true
		}
	}
	return false
}

func isLight(pixel color.Color) bool {
	r, g, b, _ := pixel.RGBA()
	return min(r, g, b) > 0xe000
}
