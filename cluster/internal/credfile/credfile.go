// Package credfile reads the files and variables that hold credentials, for members, clusterctl and the Go client
// alike. No error from it quotes a secret.
package credfile

import (
	"errors"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/internal/textfile"
)

// ReadText reads a small file, whatever byte-order mark and line ends it has.
func ReadText(path string) (string, error) {
	if strings.Contains(path, "-----BEGIN") {
		return "", errors.New("a setting holds PEM text where the path of a file belongs; " +
			"save the text and name the file")
	}
	text, err := textfile.Read(path)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), err
}
