package tier

// MaxKey is the length of memcached's longest key.
const MaxKey = 250

// IsKey is false of what is too long for a key, or could be taken for part of a command.
func IsKey(key string) bool {
	for i := range len(key) {
		if key[i] <= ' ' || key[i] == 0x7f {
			return false
		}
	}
	return key != "" && len(key) <= MaxKey
}
