// Package spool holds a set of keys of any size in bounded memory, and gives it back in parts.
// A key's part depends on the key alone, so a part's number means the same to every process.
package spool

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Parts is how many parts a set has.
const Parts = 1024

const (
	// blockSize is how much of each part stays in memory. The rest goes to a temporary file.
	blockSize = 4096
	// maxKept is how many more blocks stay there if no file can be made, as in a container with a read-only root.
	maxKept = 64 << 20 / blockSize
)

// A Spool is for one goroutine at a time. The zero value is empty, and must be closed.
type Spool struct {
	parts  [Parts]part
	file   *os.File
	length int64 // of the file
	noFile error
	kept   int
}

type part struct {
	blocks []int64  // offsets in the file
	kept   [][]byte // in place of those
	tail   []byte
	count  int
}

// PartOf returns the number of key's part.
func PartOf(key string) int { return int(xxhash.Sum64String(key) % Parts) }

// Add takes a key that has no line break.
func (s *Spool) Add(key string) error {
	p := &s.parts[PartOf(key)]
	p.count++
	for text := key + "\n"; text != ""; {
		n := min(len(text), blockSize-len(p.tail))
		if p.tail, text = append(p.tail, text[:n]...), text[n:]; len(p.tail) < blockSize {
			break
		}
		if err := s.write(p); err != nil {
			return fmt.Errorf("a long list of keys needs a temporary file (see TMPDIR): %w", err)
		}
	}
	return nil
}

func (s *Spool) write(p *part) error {
	if s.file == nil && s.noFile == nil {
		if s.file, s.noFile = os.CreateTemp("", "twinring-keys-"); s.noFile == nil {
			_ = os.Remove(s.file.Name()) // it lasts while it is open, and no longer, however we end
		}
	}
	if s.noFile != nil {
		if s.kept++; s.kept > maxKept {
			return s.noFile
		}
		p.kept, p.tail = append(p.kept, slices.Clone(p.tail)), p.tail[:0]
		return nil
	}
	if _, err := s.file.WriteAt(p.tail, s.length); err != nil {
		return err
	}
	p.blocks, p.tail, s.length = append(p.blocks, s.length), p.tail[:0], s.length+blockSize
	return nil
}

// Count is how many times a key of that part has been added.
func (s *Spool) Count(part int) int { return s.parts[part].count }

// Part returns one part's keys, sorted, and each once.
func (s *Spool) Part(part int) ([]string, error) {
	p := &s.parts[part]
	text := make([]byte, len(p.blocks)*blockSize)
	for i, offset := range p.blocks {
		if _, err := s.file.ReadAt(text[i*blockSize:][:blockSize], offset); err != nil {
			return nil, err
		}
	}
	keys := strings.Split(string(slices.Concat(text, slices.Concat(p.kept...), p.tail)), "\n")
	keys = keys[:len(keys)-1]
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// Close frees the temporary file, if there is one.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
