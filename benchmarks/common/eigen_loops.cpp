// A loop over Eigen's fixed-size matrices, as an engineer would write it. The build defines SIDE.
#include <Eigen/Dense>

constexpr int N = SIDE;
using Matrix = Eigen::Matrix<double, N, N, Eigen::RowMajor>;
using Vector = Eigen::Matrix<double, N, 1>;

static Eigen::Map<Matrix> matrix(double* stack, long i) { return Eigen::Map<Matrix>(stack + i * N * N); }
static Eigen::Map<Vector> vector(double* stack, long i) { return Eigen::Map<Vector>(stack + i * N); }

extern "C" {

void cholesky(long count, double* a, double* l) {
    for (long i = 0; i < count; i++) matrix(l, i) = matrix(a, i).llt().matrixL();
}

void det(long count, double* a, double* result) {
    for (long i = 0; i < count; i++) result[i] = matrix(a, i).determinant();
}

void inv(long count, double* a, double* x) {
    for (long i = 0; i < count; i++) matrix(x, i) = matrix(a, i).inverse();
}

void solve(long count, double* a, double* b, double* x) {
    for (long i = 0; i < count; i++) vector(x, i) = matrix(a, i).partialPivLu().solve(vector(b, i));
}

void qr(long count, double* a, double* q, double* r) {
    for (long i = 0; i < count; i++) {
        Eigen::HouseholderQR<Matrix> factors(matrix(a, i));
        matrix(q, i) = Matrix(factors.householderQ());
        matrix(r, i) = factors.matrixQR().triangularView<Eigen::Upper>();
    }
}

void eigh(long count, double* a, double* w, double* v) {
    for (long i = 0; i < count; i++) {
        Eigen::SelfAdjointEigenSolver<Matrix> solver(matrix(a, i));
        vector(w, i) = solver.eigenvalues();
        matrix(v, i) = solver.eigenvectors();
    }
}

void svd(long count, double* a, double* u, double* s, double* vh) {
    for (long i = 0; i < count; i++) {
        Eigen::JacobiSVD<Matrix> factors(matrix(a, i), Eigen::ComputeFullU | Eigen::ComputeFullV);
        matrix(u, i) = factors.matrixU();
        vector(s, i) = factors.singularValues();
        matrix(vh, i) = factors.matrixV().transpose();
    }
}
}
