// Stands in for a guard against injected code: before anything else runs, it makes LoadLibraryW fail in its own process.
#include <windows.h>

static void NTAPI refuse(void *module, DWORD reason, void *reserved) {
    static const unsigned char return_null[] = {0x31, 0xc0, 0xc3};
    if (reason != DLL_PROCESS_ATTACH) return;
    void *load = (void *)GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "LoadLibraryW");
    DWORD earlier;
    VirtualProtect(load, sizeof return_null, PAGE_EXECUTE_READWRITE, &earlier);
    memcpy(load, return_null, sizeof return_null);
}

__attribute__((section(".CRT$XLB"), used)) const PIMAGE_TLS_CALLBACK callback = refuse;

int main(void) { return 0; }
