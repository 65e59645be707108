package wire

import "fmt"

// IsBefore reports whether a server's version is older than major.minor, or unknown.
func IsBefore(version string, major, minor int) bool {
	var itsMajor, itsMinor int
	_, err := fmt.Sscanf(version, "%d.%d", &itsMajor, &itsMinor)
	return err != nil || itsMajor < major || itsMajor == major && itsMinor < minor
}
