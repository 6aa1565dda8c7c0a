package images

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

const (
	sectorSize  = 512
	firstSector = 2048
	cardSectors = 16384
)

// SDCard gives the image of a card that holds only a Pi's second boot stage,
// which goes on to the network and has none of the ROM's faults.
func (k *Kit) SDCard(ctx context.Context) ([]byte, error) {
	card := make([]byte, cardSectors*sectorSize)
	const partition, fat16LBA = 446, 0x0e
	card[partition], card[partition+4] = 0x80, fat16LBA
	binary.LittleEndian.PutUint32(card[partition+8:], firstSector)
	binary.LittleEndian.PutUint32(card[partition+12:], cardSectors-firstSector)
	copy(card[sectorSize-2:], "\x55\xaa")

	dir, err := os.MkdirTemp("", "nightgrid-card-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	image := filepath.Join(dir, "card")
	volume := fmt.Sprintf("%s@@%d", image, firstSector*sectorSize)
	if err := os.WriteFile(image, card, 0o600); err != nil {
		return nil, err
	}
	// One sector to a cluster makes a volume this small FAT16.
	if _, err = run(ctx, "mformat", "-i", volume, "-T", strconv.Itoa(cardSectors-firstSector), "-h", "2", "-s", "32", "-H", strconv.Itoa(firstSector), "-c", "1", "-v", "NIGHTGRID"); err == nil {
		_, err = run(ctx, "mcopy", "-i", volume, k.Path("bootcode.bin"), "::")
	}
	if err != nil {
		return nil, errors.Join(err, errors.New("writing a card's image needs mtools; run `sudo apt install mtools`"))
	}
	return os.ReadFile(image)
}
